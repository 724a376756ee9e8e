//! What `queue list` and `queue show` print.

use aq::monitoring::RoutingCounts;
use aq::{BodyKind, QueueInfo};
use aq_forms::queue::{QueueReport, QueueSettings, is_default_exception_queue};

use super::App;
use super::table::with_short_schema;
use crate::exit::Outcome;
use crate::record::{self, Record, json_line};

pub(super) async fn list(app: &App, all: bool) -> Outcome {
    let mut queues = app.aq.admin().queues().await?;
    queues.retain(|queue| all || !is_default_exception_queue(&queue.name));
    match app.out.is_json {
        true => Ok(app.out.forms(queues.iter().map(QueueSettings::of)).await?),
        false => Ok(app.out.table(queues.iter().map(overview)).await?),
    }
}

pub(super) async fn show(app: &App, name: &str) -> Outcome {
    let admin = app.aq.admin();
    let (queue, stats) = (admin.queue(name).await?, admin.stats(name).await?);
    let report = QueueReport::of(&queue, &stats, admin.live_consumers(name).await?, true);
    if app.out.is_json {
        return Ok(app.out.write(json_line(report)).await?);
    }
    let mut head = with_short_schema(Record::of(report.settings), &queue.table).and(report.counts);
    head = head.field("retrying", stats.retrying);
    if queue.table.multi_consumer || stats.routing.total != RoutingCounts::default() {
        head = head.and(report.routing);
    }
    let subscribers = report.subscribers.iter();
    let subscribers =
        subscribers.map(|it| Record::default().field("name", &it.name).and(&it.counts));
    let live = report
        .live_consumers
        .iter()
        .map(|it| Record::of(it).showing("labels", it.labels.join(", ")));
    let tables = [Vec::from_iter(subscribers), Vec::from_iter(live)];
    let tables =
        tables.iter().filter(|records| !records.is_empty()).map(|records| record::table(records));
    // A cause is too long for a column.
    let lists = stats.routing.subscribers.iter().map(|(name, counts)| {
        let counts = aq_forms::monitoring::RoutingCounts::of(counts, true);
        Record::default().field("subscriber", name).and(counts).to_list()
    });
    Ok(app
        .out
        .write(tables.chain(lists).fold(head.to_list(), |text, part| text + "\n" + &part))
        .await?)
}

fn overview(queue: &QueueInfo) -> Record {
    let kind = match (queue.is_exception, queue.table.multi_consumer) {
        (true, _) => "exception",
        (false, true) => "multi-consumer",
        (false, false) => "single-consumer",
    };
    let record = Record::default()
        .field("name", &queue.name)
        .field("kind", kind)
        .field("payload", queue.table.payload.map_or("any", BodyKind::as_str))
        .field("enqueue", queue.enqueue_enabled)
        .field("dequeue", queue.dequeue_enabled)
        .field("table", &queue.table.name);
    queue.table.node.iter().fold(record, |record, node| record.field("node", node))
}
