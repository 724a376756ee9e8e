//! Rust functions, limits on time, and which thread does the work.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use aq_core::transform::Definition;
use aq_core::{Body, BodyKind, Config, Limits, Message};
use aq_transform::{Function, Mapping, Pipeline, Step, Xslt};
use futures::FutureExt;

use crate::support::*;

fn numbers(all: impl IntoIterator<Item = u32>) -> Vec<Message> {
    all.into_iter().map(|number| Message::json(&number).unwrap()).collect()
}

fn hurried() -> Config {
    let mut limits = Limits::default();
    limits.transform_time = Duration::from_millis(500);
    Config::default().limits(limits)
}

/// Definitions that would run for hours, with a small body for each.
fn endless() -> [(Definition, Body); 3] {
    let call =
        "<x:call-template name='t'><x:with-param name='n' select='$n - 1'/></x:call-template>";
    let doubling = format!(
        "<x:template match='/' name='t'><x:param name='n' select='60'/><x:if test='$n'>{call}{call}</x:if></x:template>"
    );
    let powers =
        (0..200).fold(Mapping::new(), |all, _| all.set("a", ["power(9, 999)"; 500].join(" - ")));
    let nested =
        (0..8).fold("0".to_owned(), |inner, _| format!("count(//*[count(.) + {inner} > 0])"));
    let xpath = Mapping::reshape().set("a", format!("extract(source.user_data, '{nested}')"));
    [
        (Xslt::new(stylesheet(&doubling)).into(), xml("<a/>")),
        (powers.into(), json("{}")),
        (xpath.into(), xml(&format!("<a>{}</a>", "<b/>".repeat(90)))),
    ]
}

#[tokio::test]
async fn a_heavy_step_leaves_the_runtime_free_and_ends_at_the_time_limit() {
    let aq = client(hurried()).await;
    for (definition, body) in endless() {
        let transformer = aq.compile_transform(definition).unwrap();
        let mut running = Box::pin(transformer.apply(Message::new(body)));
        assert!((&mut running).now_or_never().is_none(), "it kept the runtime's only thread");
        assert_fails(running.await, "Limits::transform_time");
    }
}

#[tokio::test]
async fn a_batch_with_large_bodies_keeps_its_order() {
    let padded = |n: usize| format!(r#"{{"n":{n},"pad":"{}"}}"#, "x".repeat(n % 3 * 40_000));
    let messages = |range: std::ops::Range<usize>| range.map(|n| Message::new(json(&padded(n))));
    let next = Mapping::new().set("n", "source.user_data.n + 3");
    let transformer = client(Config::default()).await.compile_transform(next).unwrap();
    let results = transformer.apply_all(messages(0..6).collect()).await.unwrap();
    assert!(results.into_iter().eq(messages(3..9)));
}

#[tokio::test]
async fn functions_work_on_typed_values_between_other_steps() {
    #[derive(serde::Deserialize)]
    struct Order {
        n: u32,
    }
    let label = |message: Message<u32>| {
        let number = *message.body();
        Ok::<_, String>(message.with_correlation(number.to_string()))
    };
    let to_text = |message: Message<u32>| async move {
        let text = format!("{}/{}", message.body(), message.correlation().unwrap_or_default());
        Ok::<_, String>(message.with_body(Body::text(text)))
    };
    let config = Config::default()
        .transform_function("Halve", Function::new(|order: Order| order.n.checked_div(2).ok_or("")))
        .transform_function("label", Function::of_message(label))
        .transform_function(
            "less",
            Function::new_async(async |n: u32| n.checked_sub(1).ok_or("it is 0")),
        )
        .transform_function("text", Function::of_message_async(to_text));
    let aq = client(config).await;
    let first = Pipeline::new().then(Mapping::new().set("n", "source.user_data.n * 10"));
    let pipeline = ["halve", "label", "less", "text"]
        .map(Step::function)
        .into_iter()
        .fold(first, Pipeline::then);
    let order = |n: &str| Message::new(json(&format!(r#"{{"n":{n}}}"#)));

    let transformer = aq.compile_transform(pipeline.clone()).unwrap();
    assert_eq!(transformer.apply(order("1")).await.unwrap().body(), &Body::text("4/5"));
    assert_fails(
        transformer.apply(order("-1")).await,
        "step 2 (function halve): the body cannot be read",
    );
    let batch = transformer.apply_all(vec![order("1"), order("0"), order("-1")]).await;
    assert_fails(
        batch,
        "message 2 of 3: the transformation failed: step 4 (function less): it is 0",
    );

    let mistyped = aq.compile_transform(pipeline.clone().target(BodyKind::Json)).unwrap();
    assert_fails(mistyped.apply(order("1")).await, "it gave a text body, but its target is json");
    let mistyped = aq.compile_transform(pipeline.then(Mapping::new())).unwrap();
    assert_fails(mistyped.apply(order("1")).await, "step 6 (mapping): it takes json");
}

#[tokio::test]
async fn a_blocking_function_gets_one_other_thread_for_a_batch() {
    let threads = Arc::new(Mutex::new(HashSet::new()));
    let seen = threads.clone();
    let note = move |n: u32| {
        seen.lock().unwrap().insert(std::thread::current().id());
        Ok::<_, String>(n)
    };
    let aq = client(Config::default().transform_function("note", Function::new(note))).await;
    let transformer = aq.compile_transform(Step::function("note")).unwrap();
    assert_eq!(transformer.apply_all(numbers(0..50)).await.unwrap(), numbers(0..50));
    let threads = threads.lock().unwrap();
    assert!(threads.len() == 1 && !threads.contains(&std::thread::current().id()));
}

#[tokio::test]
async fn a_function_that_hangs_or_panics_fails_only_its_own_message() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let blocking = Function::new(move |n: u32| match n {
        1 => released.lock().unwrap().recv().map(|()| n),
        2 => panic_quietly(),
        _ => Ok(n),
    });
    let waiting = Function::new_async(async |n: u32| match n {
        1 => std::future::pending().await,
        2 => panic_quietly(),
        _ => Ok::<_, String>(n),
    });
    for function in [blocking, waiting] {
        let aq = client(hurried().transform_function("f", function)).await;
        aq.admin().create_queue("q").await.unwrap();
        aq.admin().create_transform("t", Step::function("f")).await.unwrap();
        let queue = aq.typed_queue::<u32>("q");
        queue.enqueue_all(0..4).await.unwrap();
        let taken = queue.dequeue().transform("t").batch(4).await.unwrap();
        assert_eq!(taken.iter().map(|it| *it.body()).collect::<Vec<_>>(), [0, 3]);
        for cause in ["(function f): it took over 500ms", "(function f): it panicked: a planned"] {
            let failed = queue.dequeue().await.unwrap().unwrap();
            assert!(failed.last_error().unwrap().contains(cause), "{:?}", failed.last_error());
            failed.ack().await.unwrap();
        }
    }
    drop(release);
}

/// Printing a backtrace can take longer than a hurried transformation may.
fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new("a planned panic"))
}
