use aq::Message;
use aq::expr::{Rule, Subject};
use clap::Subcommand;

use super::App;
use super::enqueue::Labels;
use crate::diagnostics;
use crate::exit::{Exit, Outcome};
use crate::input::BodySource;
use crate::record::Record;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print whether a rule is true, false or unknown for a body, and why it is unknown; exit 3 if it is true for none
    Test {
        /// Such as "tab.user_data.region = 'EU'"
        #[arg(allow_hyphen_values = true)]
        rule: String,
        #[command(flatten)]
        source: BodySource,
        #[command(flatten)]
        labels: Labels,
        /// Read the rule as a JMS selector
        #[arg(long)]
        selector: bool,
    },
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let Self::Test { rule, source, labels, selector } = self;
        let parse = if selector { Rule::parse_selector } else { Rule::parse };
        let rule = parse(&rule, app.aq.limits())?;
        let (bodies, origin) = source.read(None, app.aq.limits()).await?;
        let template = labels.apply(Message::empty());
        let (mut lines, mut outcome) = (String::new(), Err(Exit::NoMessage));
        for (index, body) in bodies.into_iter().enumerate() {
            let message = template.clone().with_body(body);
            let subject = Subject::new(&message);
            let ((truth, error), reasons) = (rule.explain(&subject), rule.why_unknown(&subject));
            let result = truth.map_or("unknown", |truth| if truth { "true" } else { "false" });
            if truth == Some(true) {
                outcome = Ok(());
            }
            if app.out.is_json {
                let record = Record::default().field("matches", truth == Some(true));
                let record = record.field("result", result);
                let record = record.field("error", error.map(|it| it.to_string()));
                lines += &record.field("reasons", reasons).to_json_line();
                continue;
            }
            let place = || origin.line(index).map(|line| line + ": ").unwrap_or_default();
            if let Some(error) = error.filter(|_| reasons.is_empty()) {
                diagnostics::note(format_args!("{}a test is unknown, because {error}", place()));
            }
            for reason in reasons {
                diagnostics::note(format_args!("{}the rule is unknown, because {reason}", place()));
            }
            lines.extend([result, "\n"]);
        }
        app.out.write(lines).await?;
        outcome
    }
}
