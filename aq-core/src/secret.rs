use std::fmt;
use std::path::PathBuf;

use aq_model::{Error, Result, name};
use serde::{Deserialize, Serialize};

/// A password or a key, or the place where a runner finds it. It is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub(crate) SecretSource);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SecretSource {
    Env(String),
    File(PathBuf),
    Text(String),
}

impl Secret {
    /// The value of this variable in the runner's environment.
    pub fn env(variable: impl Into<String>) -> Self {
        Self(SecretSource::Env(variable.into()))
    }

    /// The content of this file on the runner's machine, less any line break at its end. It is read
    /// again at each use.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(SecretSource::File(path.into()))
    }

    /// This text, which is then stored in the database, where administrators can read it.
    pub fn text(text: impl Into<String>) -> Self {
        Self(SecretSource::Text(text.into()))
    }

    /// Reads the value. An empty one is an error.
    pub async fn reveal(&self) -> Result<String> {
        let value = match &self.0 {
            // The error of `var` would quote the value.
            SecretSource::Env(variable) => {
                std::env::var(variable).map_err(|_| "it is not set".to_owned())
            }
            SecretSource::Text(text) => Ok(text.clone()),
            SecretSource::File(path) => {
                let path = path.clone();
                let read = tokio::task::spawn_blocking(|| std::fs::read_to_string(path)).await;
                let text = read.map_err(std::io::Error::other).and_then(|read| read);
                text.map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                    .map_err(|error| error.to_string())
            }
        };
        let value =
            value.and_then(|v| if v.is_empty() { Err("it is empty".into()) } else { Ok(v) });
        value.map_err(|why| Error::invalid(format!("cannot read {}: {why}", self.0)))
    }
}

impl SecretSource {
    pub(crate) fn check(&self) -> Result<()> {
        let text = match self {
            Self::Env(text) | Self::Text(text) => Some(text.as_str()),
            Self::File(path) => path.to_str(),
        };
        match text {
            Some("") => {
                Err(Error::invalid("a secret, or the name of its variable or file, is empty"))
            }
            Some(text) => name::check_text("secret", text),
            None => Err(Error::invalid("the path of a secret's file is not UTF-8")),
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(variable) => write!(f, "the environment variable {variable:?}"),
            Self::File(path) => write!(f, "the file {path:?}"),
            Self::Text(_) => f.write_str("the stored secret"),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({})", self.0)
    }
}
