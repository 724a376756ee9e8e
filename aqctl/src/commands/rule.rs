use aq::Message;
use aq::expr::Rule;
use aq_forms::definitions::RuleResult;
use clap::Subcommand;

use super::App;
use super::enqueue::Labels;
use crate::diagnostics;
use crate::exit::{Exit, Outcome};
use crate::input::BodySource;
use crate::record::json_line;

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
            let tried = RuleResult::by_trying(&rule, &template.clone().with_body(body));
            if tried.matches {
                outcome = Ok(());
            }
            if app.out.is_json {
                lines += &json_line(tried);
                continue;
            }
            let place = || origin.line(index).map(|line| line + ": ").unwrap_or_default();
            if let Some(error) = tried.error.filter(|_| tried.reasons.is_empty()) {
                diagnostics::note(format_args!("{}a test is unknown, because {error}", place()));
            }
            for reason in tried.reasons {
                diagnostics::note(format_args!("{}the rule is unknown, because {reason}", place()));
            }
            lines.extend([tried.result, "\n"]);
        }
        app.out.write(lines).await?;
        outcome
    }
}
