//! The one way to standard error. It shows no password and no control character.

use std::fmt::Display;
use std::io::{self, Write};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::printable;

/// Writes one line that starts with the program's name.
pub(crate) fn note(text: impl Display) {
    write(&format!("aqctl: {}\n", text.to_string().replace('\n', "\\n")));
}

pub(crate) fn write(text: &str) {
    // A URL in the wrong place comes back in an error, so every argument is suspect.
    let arguments = std::env::args_os()
        .chain(["AQ_URL", "AQ_SMTP_URL"].into_iter().filter_map(std::env::var_os));
    let text = arguments
        .fold(text.to_owned(), |text, argument| mask_passwords(text, &argument.to_string_lossy()));
    // There is nowhere left to report a failure of this.
    io::stderr().write_all(printable(text.as_bytes()).as_bytes()).ok();
}

/// Masks in `text` whatever would be a password if `argument` were a URL.
fn mask_passwords(text: String, argument: &str) -> String {
    let credentials = argument.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    let in_authority = credentials.and_then(|(credentials, _)| credentials.split_once(':'));
    let in_authority = in_authority.map(|(user, password)| (format!("{user}:"), password));
    let in_query = argument.split("password=").skip(1).filter_map(|rest| rest.split('&').next());
    let in_query = in_query.map(|password| ("password=".to_owned(), password));
    let secrets = in_authority.into_iter().chain(in_query).filter(|(_, secret)| !secret.is_empty());
    secrets.fold(text, |text, (label, password)| {
        let (plain, masked) = (format!("{label}{password}"), format!("{label}***"));
        let quoted = format!("{plain:?}");
        text.replace(&quoted[1..quoted.len() - 1], &masked).replace(&plain, &masked)
    })
}

/// Shows what the library sits out or passes over, such as a database that is down.
pub(crate) fn show_library_warnings() {
    let layer =
        tracing_subscriber::fmt::layer().without_time().with_target(false).with_level(false);
    let only_ours = Targets::new().with_target("aq", tracing::Level::WARN);
    tracing_subscriber::registry().with(layer.with_writer(|| Warning)).with(only_ours).init();
}

/// Takes one whole event in each write.
struct Warning;

impl Write for Warning {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        note(format_args!("warning: {}", String::from_utf8_lossy(event).trim()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::mask_passwords;

    #[test]
    fn a_password_is_masked_wherever_the_url_has_it_and_however_it_is_quoted() {
        for (url, shown) in [
            ("postgres://app:p@ss/w\"rd@db/x", "postgres://app:***@db/x"),
            (
                "--ur=postgres://db/x?password=a b&user=app",
                "--ur=postgres://db/x?password=***&user=app",
            ),
            ("postgres://app@db:5432/x", "postgres://app@db:5432/x"),
        ] {
            assert_eq!(mask_passwords(url.to_owned(), url), shown);
            assert_eq!(mask_passwords(format!("{url:?}"), url), format!("{shown:?}"));
        }
    }
}
