use std::time::Duration;

use aq::Config;
use aq::monitoring::{Finding, Severity};
use aq_core::ext::counted;
use clap::Args;

use crate::exit::{Exit, Outcome};
use crate::output::{Output, printable};
use crate::values;

#[derive(Args)]
pub(crate) struct Doctor {
    /// How long a message may wait, or a transaction stay open [default: 5m]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    patience: Option<Duration>,
}

impl Doctor {
    /// It connects by itself, so that it installs nothing and works on any version of the schema.
    pub(crate) async fn run(self, url: &str, out: &Output) -> Outcome {
        let doctor =
            super::with_options!(Config::default().doctor(url), { patience: self.patience });
        let findings = doctor.await?;
        let problems = findings.iter().filter(|finding| finding.severity > Severity::Note).count();
        let printed = match out.is_json {
            true => out.forms(findings.into_iter().map(aq_forms::monitoring::Finding::of)).await,
            false => {
                let verdict = (problems == 0).then(|| "Nothing is wrong.\n".to_owned());
                out.write(findings.iter().map(paragraph).chain(verdict).collect::<String>()).await
            }
        };
        // The exit code stands even if nobody reads on.
        match problems {
            0 => Ok(printed?),
            count => {
                Err(Exit::failed(format!("the doctor found {}", counted(count as u64, "problem"))))
            }
        }
    }
}

fn paragraph(finding: &Finding) -> String {
    let place = match (&finding.queue, &finding.consumer) {
        (Some(queue), Some(consumer)) => format!("queue {queue}, subscriber {consumer}"),
        (Some(queue), None) => format!("queue {queue}"),
        (None, _) => "the database".to_owned(),
    };
    let one_line = |text: &str| printable(text.replace('\n', "\\n").as_bytes());
    let (problem, advice) = (one_line(&finding.problem), one_line(&finding.advice));
    format!("{}: {place}\n  {problem}\n  {advice}\n\n", finding.severity)
}
