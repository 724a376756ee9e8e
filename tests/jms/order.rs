//! Orders that the client itself has to keep, since a broker would not.

use aq::{MessageConsumer, Wait};

use crate::support::*;

async fn a_member_waits_until_the_one_before_is_done(site: &Site) -> Verdict {
    site.needs(&[Groups])?;
    let context = site.context(AutoAcknowledge).await?;
    for text in ["a", "b", "c"] {
        let member = TextMessage::new(text).with_property("JMSXGroupID", "g");
        context.create_producer().send(site.jobs(), member).await?;
    }
    let consumer: &mut dyn MessageConsumer =
        &mut context.create_consumer(site.jobs()).prefetch(5).await?;
    let mut take = async |wait: Wait| consumer.receive(wait).await;
    let mut held = take(PATIENCE.into()).await?.expect("a message comes");
    for (failing, following) in [("a", "b"), ("b", "c")] {
        assert!(take(MOMENT.into()).await?.is_none(), "{failing} was overtaken");
        held.nack("not yet").await?;
        let again = take(PATIENCE.into()).await?.expect("it comes again");
        assert_eq!(again.body().as_text()?, failing);
        held = tokio::try_join!(take(PATIENCE.into()), again.ack())?.0.expect("the next comes");
        assert_eq!(held.body().as_text()?, following);
    }
    Ok(held.ack().await?)
}

async fn a_member_does_not_overtake_one_that_is_snoozed_during_a_receive(site: &Site) -> Verdict {
    site.needs(&[Groups])?;
    let context = site.context(AutoAcknowledge).await?;
    let member = |text| TextMessage::new(text).with_property("JMSXGroupID", "g");
    context.create_producer().send(site.jobs(), member("a")).await?;
    let consumer: &mut dyn MessageConsumer = &mut context.create_consumer(site.jobs()).await?;
    let held = consumer.receive(PATIENCE.into()).await?.expect("a message comes");
    let snooze_and_send = async {
        let refusal = held.snooze(10 * MOMENT).await.err().map(|error| error.kind());
        assert_eq!(refusal, (!site.has(WaitingMembers)).then_some(aq::ErrorKind::Unsupported));
        Ok(context.create_producer().send(site.jobs(), member("b")).await?)
    };
    let (next, _) = tokio::try_join!(consumer.receive(PATIENCE.into()), snooze_and_send)?;
    assert_eq!(next.expect("it comes again").body().as_text()?, "a");
    Ok(())
}

/// With one consumer, this holds even on a broker that knows no groups.
async fn a_member_that_has_arrived_stays_behind_one_that_is_snoozed(site: &Site) -> Verdict {
    let context = site.context(AutoAcknowledge).await?;
    for text in ["a", "b"] {
        let member = TextMessage::new(text).with_property("JMSXGroupID", "g");
        context.create_producer().send(site.jobs(), member).await?;
    }
    let consumer: &mut dyn MessageConsumer = &mut context.create_consumer(site.jobs()).await?;
    let held = consumer.receive(PATIENCE.into()).await?.expect("a message comes");
    assert!(consumer.receive(MOMENT.into()).await?.is_none(), "a was overtaken");
    assert_eq!(held.snooze(MOMENT).await.is_ok(), site.has(WaitingMembers));
    for text in ["a", "b"] {
        let next = consumer.receive(PATIENCE.into()).await?.expect("it comes again");
        assert_eq!(next.body().as_text()?, text);
        next.ack().await?;
    }
    Ok(())
}

async fn sends_keep_their_order_among_those_to_many_other_destinations(site: &Site) -> Verdict {
    site.needs(&[Transactions])?;
    let context = site.context(Transacted).await?;
    let producer = context.create_producer();
    for text in ["a", "b", "c"] {
        producer.send(site.jobs(), text).await?;
    }
    // More than a session keeps links for.
    for number in 0..70 {
        producer.send(site.queue(format!("other{number}").leak()), "aside").await?;
    }
    producer.send(site.jobs(), "d").await?;
    context.commit().await?;
    site.holds(site.jobs(), ["a#1", "b#1", "c#1", "d#1"]).await
}

everywhere!(
    a_member_waits_until_the_one_before_is_done,
    a_member_does_not_overtake_one_that_is_snoozed_during_a_receive,
    a_member_that_has_arrived_stays_behind_one_that_is_snoozed,
);
on_every_broker!(sends_keep_their_order_among_those_to_many_other_destinations);
