//! End to end with a transformation at the consumer, against the same messages without one.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use aq::transform::{Mapping, Xslt};
use aq::{Body, Message, QueueSpec};

use super::RATE;
use super::flow::{CONSUMERS, handle_all, send_from_many};
use crate::Options;
use crate::database::{Database, QUEUE};
use crate::orders::{Ledger, NOTE, Order};
use crate::report::{Report, Target::AtLeast};
use crate::tasks::{interleave, rate};

const INVOICE: &str = r#"<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:template match="/order">
    <invoice number="{@number}">
      <xsl:for-each select="line">
        <item code="{@sku}" amount="{quantity * price}"><xsl:value-of select="name"/></item>
      </xsl:for-each>
      <total><xsl:value-of select="sum(line/price)"/></total>
    </invoice>
  </xsl:template>
</xsl:stylesheet>"#;

/// 2 KB, in ten lines.
fn xml_order(number: usize) -> aq::Result<Message> {
    let mut xml = format!(r#"<order number="{number}">"#);
    for line in 0..10 {
        let name = &NOTE[line * 80..][..120];
        write!(xml, r#"<line sku="A-{line}"><name>{name}</name><quantity>3</quantity><price>23.5</price></line>"#).ok();
    }
    Message::xml(xml + "</order>")
}

/// The order's number, if the body has this root.
fn number_in(root: &str, body: &Body) -> Result<usize> {
    let (_, rest) = body.as_text()?.split_once(root).context("the wrong document")?;
    Ok(rest.split('"').nth(1).unwrap_or_default().parse()?)
}

fn number_at(price: f64, body: &Body) -> Result<usize> {
    let order: Order = body.decode()?;
    ensure!(order.price == price, "the wrong price");
    Ok(order.number)
}

type Reader = fn(Body) -> Result<usize>;

struct Format {
    make: fn(usize) -> aq::Result<Message>,
    read_plain: Reader,
    read_transformed: Reader,
}

const JSON: Format = Format {
    make: |number| Message::json(&Order::new(number)),
    read_plain: |body| number_at(23.2, &body),
    read_transformed: |body| number_at(11.6, &body),
};
const XML: Format = Format {
    make: xml_order,
    read_plain: |body| number_in("<order", &body),
    read_transformed: |body| number_in("<invoice", &body),
};

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let admin = database.aq.admin();
    let mapping = Mapping::new().set("price", "source.user_data.price * 0.5");
    admin.ensure_transform("mapping", mapping).await?;
    admin.ensure_transform("stylesheet", Xslt::new(INVOICE)).await?;
    let (queue, count) = (database.aq.queue(QUEUE), options.messages(20_000));
    for (name, case, Format { make, read_plain, read_transformed }, target) in [
        ("mapping", "end to end with a field mapping", JSON, 0.9),
        ("stylesheet", "end to end with a stylesheet, 2 KB", XML, 0.6),
    ] {
        let [with, without] = interleave(options, [true, false], async |&transforms| {
            database.renew_queue(QueueSpec::new(QUEUE)).await?;
            let (ledger, consumer) = (Ledger::default(), queue.consumer(None));
            let consumer = if transforms { consumer.transform(name) } else { consumer };
            let number_of = if transforms { read_transformed } else { read_plain };
            let worker = consumer.stop_after(count as u64).concurrency(CONSUMERS);
            let sending = send_from_many(&queue, &ledger, count, make);
            let flow = async { tokio::try_join!(sending, handle_all(worker, &ledger, number_of)) };
            let rate = rate(count, flow).await?;
            ensure!(database.left().await? == 0, "messages are left");
            ledger.check(0).map(|()| rate)
        })
        .await?;
        report.compare((case, RATE), &with, ("without", &without), Some(AtLeast(target)));
    }
    database.destroy().await
}
