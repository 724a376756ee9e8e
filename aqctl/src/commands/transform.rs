use aq::transform::Definition;
use aq::{Mapping, Message};
use clap::{ArgGroup, Args, Subcommand};

use super::App;
use super::enqueue::Labels;
use crate::exit::Outcome;
use crate::input::BodySource;
use crate::record::Record;
use crate::{message_view, values};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store a transformation
    Create(Create),
    /// List transformations
    List,
    /// Print what a transformation makes of a body, and touch no queue
    Test {
        name: String,
        #[command(flatten)]
        source: BodySource,
        #[command(flatten)]
        labels: Labels,
    },
    /// Drop a transformation that no subscriber uses
    Drop { name: String },
}

#[derive(Args)]
#[command(group(ArgGroup::new("definition").required(true).multiple(true).args(["set", "remove"])))]
pub(crate) struct Create {
    name: String,
    /// Set a field, such as 'price=source.user_data.price * 0.5'
    #[arg(long, value_name = "FIELD=EXPR", value_parser = values::assignment)]
    set: Vec<(String, String)>,
    /// Remove a field, after all are set
    #[arg(long, value_name = "FIELD")]
    remove: Vec<String>,
    /// Keep only the fields that are set
    #[arg(long)]
    reshape: bool,
    /// If it exists, replace it instead of failing
    #[arg(long)]
    ensure: bool,
}

impl Create {
    fn definition(&self) -> Definition {
        let base = if self.reshape { Mapping::reshape() } else { Mapping::new() };
        let set = self.set.iter().fold(base, |mapping, (field, value)| mapping.set(field, value));
        self.remove.iter().fold(set, Mapping::remove).into()
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Create(create) if create.ensure => {
                admin.ensure_transform(&create.name, create.definition()).await?;
            }
            Self::Create(create) => {
                admin.create_transform(&create.name, create.definition()).await?
            }
            Self::List => {
                let describe = |(name, definition): (String, Definition)| {
                    Record::default()
                        .field("name", name)
                        .field("kind", definition.kind())
                        .field("source", definition.source())
                };
                app.out.table(admin.transforms().await?.into_iter().map(describe)).await?;
            }
            Self::Test { name, source, labels } => {
                let body_type = source.body_type;
                let body = source.read(body_type, app.aq.limits().body_bytes).await?;
                let result = admin.test_transform(&name, labels.apply(Message::new(body))).await?;
                match app.out.is_json {
                    true => {
                        app.out.row(message_view::with_content(Record::default(), &result)).await?
                    }
                    false => app.out.write(message_view::body_line(result.body())).await?,
                }
            }
            Self::Drop { name } => admin.drop_transform(&name).await?,
        }
        Ok(())
    }
}
