use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use aq_core::transform::{Context, Definition, Transform, TransformKind, Transformer};
use aq_core::{Aq, Body, Config, Error, Limits, MemoryStore, Message, Result};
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

/// Accepts any pipeline, as a version with fewer checks would.
struct Lenient;

impl TransformKind for Lenient {
    fn name(&self) -> &str {
        "pipeline"
    }

    fn compile(&self, _: &str, _: &Context<'_>) -> Result<Arc<dyn Transform>> {
        Ok(Arc::new(aq_transform::Function::new(Ok::<Body, Error>)))
    }
}

pub(crate) fn apply_as_stored_by_an_older_version(
    step: impl Into<Definition>,
    body: Body,
) -> Result<Body> {
    RUNTIME.block_on(async {
        let store = MemoryStore::new();
        let old =
            Aq::with_config(store.clone(), Config::default().transform_kind(Arc::new(Lenient)))
                .await?;
        old.admin().create_transform("t", step).await?;
        let config =
            aq_transform::kinds().into_iter().fold(Config::default(), Config::transform_kind);
        let transformer = Aq::with_config(store, config).await?.transformer("t");
        transformer.apply(Message::new(body)).await.map(Message::into_body)
    })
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
