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

fn number_in_xml(body: Body) -> Result<usize> {
    let (_, rest) = body.as_text()?.split_once("number=\"").context("no number")?;
    Ok(rest.split('"').next().unwrap_or_default().parse()?)
}

struct Format {
    make: fn(usize) -> aq::Result<Message>,
    number_of: fn(Body) -> Result<usize>,
}

const JSON: Format = Format {
    make: |number| Message::json(&Order::new(number)),
    number_of: |body| Ok(body.decode::<Order>()?.number),
};
const XML: Format = Format { make: xml_order, number_of: number_in_xml };

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let admin = database.aq.admin();
    let mapping = Mapping::new().set("price", "source.user_data.price * 0.5");
    admin.ensure_transform("mapping", mapping).await?;
    admin.ensure_transform("stylesheet", Xslt::new(INVOICE)).await?;
    let (queue, count) = (database.aq.queue(QUEUE), options.messages(20_000));
    for (name, case, Format { make, number_of }, target) in [
        ("mapping", "end to end with a field mapping", JSON, 0.9),
        ("stylesheet", "end to end with a stylesheet, 2 KB", XML, 0.6),
    ] {
        let [with, without] = interleave(options, [true, false], async |&transforms| {
            database.renew_queue(QueueSpec::new(QUEUE)).await?;
            let (ledger, consumer) = (Ledger::default(), queue.consumer(None));
            let consumer = if transforms { consumer.transform(name) } else { consumer };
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
