use std::ffi::OsString;
use std::path::PathBuf;

use aq::Message;
use aq::transform::{Definition, Transformer};
use aq_forms::definitions::{StoredTransform, Transform, step_types};
use aq_forms::message::Content;
use clap::{ArgGroup, Args, Subcommand};

use super::App;
use super::definition::Steps;
use super::enqueue::Labels;
use crate::exit::{Exit, Outcome};
use crate::input::{self, BodySource};
use crate::message_view;
use crate::record::{Record, json_line};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store a transformation
    Create {
        #[command(flatten)]
        named: Named,
        /// If it exists, replace it instead of failing
        #[arg(long)]
        ensure: bool,
    },
    /// Replace a transformation; running consumers follow at once
    Alter(Named),
    /// List transformations, with the subscribers that use them
    List,
    /// Print a transformation as it is stored
    Show { name: String },
    /// Print what a transformation makes of a body, and touch no queue
    Test(Box<Test>),
    /// Drop a transformation that no subscriber uses
    Drop { name: String },
}

#[derive(Args)]
#[command(group(ArgGroup::new("definition").required(true).multiple(true)
    .args(["set", "remove", "xslt", "file"])))]
pub(crate) struct Named {
    name: String,
    #[command(flatten)]
    steps: Steps,
    /// Read a pipeline from a TOML file, with the files that it names
    #[arg(long, value_name = "PIPELINE.toml", conflicts_with_all = Steps::IDS)]
    file: Option<PathBuf>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("definition").required(true).multiple(true)
    .args(["name", "set", "remove", "xslt", "pipeline"])))]
pub(crate) struct Test {
    /// A stored transformation; left out if the options describe one
    name: Option<OsString>,
    #[command(flatten)]
    source: BodySource,
    #[command(flatten)]
    steps: Steps,
    /// Try the pipeline in this TOML file
    #[arg(long, value_name = "PIPELINE.toml", conflicts_with_all = Steps::IDS)]
    pipeline: Option<PathBuf>,
    #[command(flatten)]
    labels: Labels,
}

impl Named {
    async fn read(self, app: &App) -> Outcome<(String, Definition)> {
        Ok((self.name, self.steps.read(self.file.as_deref(), app.aq.limits().body_bytes).await?))
    }
}

impl Command {
    pub(super) fn is_a_trial(&self) -> bool {
        matches!(self, Self::Test(test) if test.is_unstored())
    }

    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Create { named, ensure } => match (named.read(app).await?, ensure) {
                ((name, definition), true) => admin.ensure_transform(&name, definition).await?,
                ((name, definition), false) => admin.create_transform(&name, definition).await?,
            },
            Self::Alter(named) => {
                let (name, definition) = named.read(app).await?;
                admin.alter_transform(&name, definition).await?;
            }
            Self::List => list(app).await?,
            Self::Show { name } => {
                let definition = admin.transform(&name).await?;
                match app.out.is_json {
                    true => {
                        app.out.write(json_line(StoredTransform::of(&name, &definition))).await?
                    }
                    false => app.out.write(format!("{}\n", definition.source())).await?,
                }
            }
            Self::Test(test) => test.run(app).await?,
            Self::Drop { name } => admin.drop_transform(&name).await?,
        }
        Ok(())
    }
}

async fn list(app: &App) -> Outcome {
    let admin = app.aq.admin();
    let queues = admin.queues().await?;
    let describe = |transform| {
        let form = Transform::of(&transform, &queues);
        let shown = |all: &[String]| if all.is_empty() { "-".to_owned() } else { all.join(", ") };
        Record::of(&form)
            .showing("steps", shown(&form.steps))
            .showing("subscribers", shown(&form.subscribers))
    };
    Ok(app.out.table(admin.transforms().await?.into_iter().map(describe)).await?)
}

impl Test {
    fn is_unstored(&self) -> bool {
        self.steps.is_given() || self.pipeline.is_some()
    }

    async fn run(mut self, app: &App) -> Outcome {
        if !self.is_unstored() {
            let name = self.name.unwrap_or_default();
            let transformer = app.aq.transformer(name.to_string_lossy());
            return print_results(app, &transformer, self.source, self.labels).await;
        }
        if self.name.is_some_and(|body| !self.source.take_as_body(body)) {
            let text = "error: name a stored transformation or describe one, but not both\n";
            return Err(Exit::Usage(text.into()));
        }
        let limit = app.aq.limits().body_bytes;
        let definition = self.steps.read(self.pipeline.as_deref(), limit).await?;
        let needs_database = step_types(&definition).iter().any(|step| step == "stored_function");
        let config = aq::Config::default().limits(app.aq.limits().clone());
        let aq = match needs_database {
            true => config.connect(&app.database.url_unless_forgotten()?).await?,
            false => app.aq.clone(),
        };
        let outcome = match aq.compile_transform(definition) {
            Ok(transformer) => print_results(app, &transformer, self.source, self.labels).await,
            Err(error) => Err(error.into()),
        };
        aq.close().await;
        outcome
    }
}

async fn print_results(
    app: &App,
    transformer: &Transformer,
    source: BodySource,
    labels: Labels,
) -> Outcome {
    let usual = input::type_for_transform(&transformer.sources().await?, None);
    let (bodies, origin) = source.read(usual, app.aq.limits()).await?;
    let template = labels.apply(Message::empty());
    let messages = bodies.into_iter().map(|body| template.clone().with_body(body)).collect();
    let results = transformer.apply_all(messages).await.map_err(|error| origin.blame(&error))?;
    let line = |result: &Message| match app.out.is_json {
        true => json_line(Content::printed(result)).into_bytes(),
        false => message_view::body_line(result.body()),
    };
    Ok(app.out.write(results.iter().flat_map(line).collect::<Vec<u8>>()).await?)
}
