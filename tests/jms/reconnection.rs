//! A connection to a broker that breaks. Its two hosts are two cables to one broker.

use aq_testkit::connectors::Cable;
use tokio::sync::mpsc;

use crate::support::*;

/// The descriptor of AMQP's request to end a transaction.
const DISCHARGE: &[u8] = &[0x00, 0x53, 0x32];

/// A factory whose connections go through the first cable until that is cut.
async fn two_hosts(site: &Site) -> Result<(ConnectionFactory, [Cable; 2])> {
    let cables = [(); 2].map(|()| site.broker().unwrap().cable());
    let url = crate::servers::url(&cables.each_ref().map(|cable| cable.port()));
    Ok((ConnectionFactory::connect(&url).await?, cables))
}

/// The text of the next message. The `old` one, whose acknowledgement was cut off, is passed over.
async fn next_new(consumer: &mut Consumer, old: &str) -> Result<String> {
    loop {
        let message = next(consumer).await?;
        if message.text()? != old {
            return Ok(message.text()?.to_owned());
        }
    }
}

async fn consumers_and_subscriptions_go_on_at_the_other_host(site: &Site) -> Verdict {
    let (factory, [first, second]) = two_hosts(site).await?;
    let context = factory.with_client_id(site.name("till")).create_context().await?;
    let (producer, news, work) = (context.create_producer(), site.news(), site.queue("work"));
    let mut consumer = context.create_consumer(site.jobs()).await?;
    let mut durable = context.create_durable_consumer(&news, "feed").await?;
    let mut passing = context.create_consumer(&news).await?;
    let (sender, mut listened) = mpsc::unbounded_channel();
    let listening = context.create_context(AutoAcknowledge).await?;
    let handler = async move |job: ReceivedMessage| sender.send(job.text().unwrap().to_owned());
    let _listener = listening.create_consumer(&work).await?.listen(handler)?;

    let mut last = "";
    for (round, from, to) in [("there", &first, &second), ("back", &second, &first)] {
        to.cut();
        from.cut();
        for destination in [Destination::from(site.jobs()), (&news).into(), (&work).into()] {
            site.send(destination, &[round]).await?;
        }
        site.broker().unwrap().mend(to);
        assert_eq!(next_new(&mut consumer, last).await?, round);
        assert_eq!(next_new(&mut durable, last).await?, round);
        while listened.recv().await.unwrap() != round {}
        last = round;
    }

    // A subscription that is not durable starts afresh, at a moment that nobody is told.
    let publishing = async {
        loop {
            producer.send(&news, "again").await?;
            if let Some(message) = passing.receive_timeout(MOMENT).await?
                && message.text()? == "again"
            {
                return Ok::<_, Error>(());
            }
        }
    };
    tokio::time::timeout(PATIENCE, publishing).await.expect("the subscription is back")?;
    Ok(context.close().await?)
}

async fn a_host_that_is_down_is_passed_over(site: &Site) -> Verdict {
    let (factory, [first, _second]) = two_hosts(site).await?;
    first.cut();
    factory.create_context().await?.create_producer().send(site.jobs(), "a").await?;
    site.holds(site.jobs(), ["a#1"]).await
}

async fn what_was_not_acknowledged_comes_again_and_the_break_is_reported(site: &Site) -> Verdict {
    site.send(site.jobs(), &["a"]).await?;
    let (factory, [first, _second]) = two_hosts(site).await?;
    let (context, (listener, mut heard)) =
        (factory.create_context_with(ClientAcknowledge).await?, exceptions());
    context.set_exception_listener(listener)?;
    let mut consumer = context.create_consumer(site.jobs()).await?;
    next(&mut consumer).await?;
    first.cut();
    assert_eq!(heard.recv().await.unwrap().kind(), Provider);

    context.acknowledge().await.expect_err("the broker has taken the message back");
    assert_eq!(next(&mut consumer).await?.text()?, "a");
    context.acknowledge().await?;
    context.close().await?;
    site.holds(site.jobs(), NOTHING).await
}

async fn a_send_whose_answer_is_lost_has_an_unknown_outcome(site: &Site) -> Verdict {
    let (factory, [first, _second]) = two_hosts(site).await?;
    let context = factory.create_context().await?;
    let producer = Session::create_producer(&context, site.jobs()).await?;
    producer.send("before").await?;
    first.lose_answers();
    let cutting = async {
        site.holds(site.jobs(), ["before#1", "in doubt#1"]).await.inspect(|()| first.cut())
    };
    let (sent, cut) = tokio::join!(producer.send("in doubt"), cutting);
    cut?;
    fails(sent, OutcomeUnknown);
    producer.send("after").await?;
    site.holds(site.jobs(), ["after#1"]).await
}

/// A session that has taken `in` from `jobs` and sent `out`, and has not committed.
async fn mid_transaction(site: &Site, factory: &ConnectionFactory) -> Result<(Context, Consumer)> {
    site.send(site.jobs(), &["in"]).await?;
    let context = factory.create_context_with(Transacted).await?;
    let mut consumer = context.create_consumer(site.jobs()).await?;
    next(&mut consumer).await?;
    context.create_producer().send(site.queue("out"), "out").await?;
    Ok((context, consumer))
}

async fn a_commit_whose_answer_is_lost_has_an_unknown_outcome(site: &Site) -> Verdict {
    site.needs(&[Transactions])?;
    let (factory, [first, _second]) = two_hosts(site).await?;
    let (context, mut consumer) = mid_transaction(site, &factory).await?;
    first.lose_answers_after(DISCHARGE);
    let cutting =
        async { site.holds(site.queue("out"), ["out#1"]).await.inspect(|()| first.cut()) };
    let (committed, cut) = tokio::join!(context.commit(), cutting);
    cut?;
    fails(committed, OutcomeUnknown);

    context.create_producer().send(site.jobs(), "next").await?;
    context.commit().await?;
    site.gives(&mut consumer, ["next#1"]).await
}

async fn a_transaction_that_spans_a_break_is_rolled_back_as_a_whole(site: &Site) -> Verdict {
    site.needs(&[Transactions])?;
    let (factory, [first, _second]) = two_hosts(site).await?;
    let (context, mut consumer) = mid_transaction(site, &factory).await?;
    let (listener, mut heard) = exceptions();
    context.set_exception_listener(listener)?;
    first.cut();
    heard.recv().await.unwrap();
    // Whether this is refused or not, it must not be committed without the rest.
    context.create_producer().send(site.queue("out"), "second half").await.ok();
    fails(context.commit().await, TransactionRolledBack);

    assert_eq!(next(&mut consumer).await?.text()?, "in");
    context.create_producer().send(site.queue("out"), "again").await?;
    context.commit().await?;
    site.holds(site.queue("out"), ["again#1"]).await
}

on_every_broker!(
    consumers_and_subscriptions_go_on_at_the_other_host,
    a_host_that_is_down_is_passed_over,
    what_was_not_acknowledged_comes_again_and_the_break_is_reported,
    a_send_whose_answer_is_lost_has_an_unknown_outcome,
    a_commit_whose_answer_is_lost_has_an_unknown_outcome,
    a_transaction_that_spans_a_break_is_rolled_back_as_a_whole,
);
