use std::fmt::Debug;
use std::sync::LazyLock;

use aq_core::transform::{Definition, Transformer};
use aq_core::{Aq, Body, Config, Limits, Message, Result};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static CLIENT: LazyLock<Aq> = LazyLock::new(|| RUNTIME.block_on(client(Config::default())));

pub(crate) async fn client(config: Config) -> Aq {
    let config = aq_transform::kinds().into_iter().fold(config, Config::transform_kind);
    config.connect("memory:").await.unwrap()
}

pub(crate) fn compile(definition: impl Into<Definition>) -> Result<Transformer> {
    CLIENT.compile_transform(definition)
}

pub(crate) fn store(definition: impl Into<Definition>) -> Result<()> {
    RUNTIME.block_on(async {
        client(Config::default()).await.admin().create_transform("t", definition).await.map(drop)
    })
}

pub(crate) fn run(definition: impl Into<Definition>, message: Message) -> Result<Message> {
    let transformer = compile(definition)?;
    RUNTIME.block_on(transformer.apply(message))
}

pub(crate) fn run_within(
    limits: Limits,
    definition: impl Into<Definition>,
    message: Message,
) -> Result<Message> {
    RUNTIME.block_on(async {
        client(Config::default().limits(limits))
            .await
            .compile_transform(definition)?
            .apply(message)
            .await
    })
}

pub(crate) fn apply(definition: impl Into<Definition>, body: Body) -> Result<Body> {
    run(definition, Message::new(body)).map(Message::into_body)
}

pub(crate) fn json(text: &str) -> Body {
    Body::json_text(text).unwrap()
}

pub(crate) fn xml(text: &str) -> Body {
    Body::xml(text).unwrap()
}

/// A stylesheet with these declarations, in which XSLT has the prefix `x`.
pub(crate) fn stylesheet(content: &str) -> String {
    format!(
        "<x:stylesheet version='1.0' xmlns:x='http://www.w3.org/1999/XSL/Transform'>{content}</x:stylesheet>"
    )
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, cause: &str) {
    let error = result.expect_err(cause).to_string();
    assert!(error.contains(cause), "{cause:?} is not in: {error}");
}
