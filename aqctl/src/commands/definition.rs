//! The options that describe a transformation.

use std::path::{Path, PathBuf};

use aq::transform::{Definition, Mapping, Pipeline, Xslt};
use clap::Args;

use crate::exit::{Exit, Outcome};
use crate::{input, values};

const MAPPING: [&str; 3] = ["set", "remove", "reshape"];

/// A mapping or a stylesheet. Each command has its own name for the option of a pipeline's file.
#[derive(Args)]
pub(super) struct Steps {
    /// Set a field, such as 'price=source.user_data.price * 0.5'
    #[arg(long, value_name = "FIELD=EXPR", value_parser = values::assignment)]
    pub(super) set: Vec<(String, String)>,
    /// Remove a field, after all are set
    #[arg(long, value_name = "FIELD")]
    pub(super) remove: Vec<String>,
    /// Keep only the fields that are set
    #[arg(long, requires = "set")]
    pub(super) reshape: bool,
    /// Apply this XSLT stylesheet; the files that it imports are read with it
    #[arg(long, value_name = "FILE", conflicts_with_all = MAPPING)]
    pub(super) xslt: Option<PathBuf>,
    /// Store this file for the stylesheet's document(), by its path from the stylesheet's folder
    #[arg(long = "document", value_name = "FILE")]
    #[arg(requires = "xslt", conflicts_with_all = MAPPING)]
    pub(super) documents: Vec<String>,
    /// Give a stylesheet parameter this text as its value
    #[arg(long = "param", value_name = "K=V", value_parser = values::assignment)]
    #[arg(requires = "xslt", conflicts_with_all = MAPPING)]
    pub(super) params: Vec<(String, String)>,
    /// Give it the value of an expression, such as 'currency=source.properties.currency'
    #[arg(long = "param-from", value_name = "K=EXPR", value_parser = values::assignment)]
    #[arg(requires = "xslt", conflicts_with_all = MAPPING)]
    pub(super) params_from: Vec<(String, String)>,
}

impl Steps {
    /// The ids of these options, none of which goes with a pipeline's file.
    pub(super) const IDS: [&str; 7] =
        ["set", "remove", "reshape", "xslt", "documents", "params", "params_from"];

    pub(super) fn is_given(&self) -> bool {
        !self.set.is_empty() || !self.remove.is_empty() || self.xslt.is_some()
    }

    pub(super) async fn read(self, pipeline: Option<&Path>, limit: usize) -> Outcome<Definition> {
        if let Some(path) = pipeline {
            let text = input::read_text(path, limit).await?;
            let pipeline = Pipeline::from_toml(&text, path.parent().unwrap_or(Path::new("")));
            return Ok(pipeline.map_err(|error| error.context(input::name_of(path)))?.into());
        }
        if let Some(path) = &self.xslt {
            let step = match path == Path::new("-") {
                true => {
                    let bytes = input::read_file(path, "the size of a definition", limit).await?;
                    let parser = aq::xml::Parser::new().name(input::name_of(path));
                    Xslt::new(parser.decode(&bytes).map_err(Exit::failed)?)
                }
                false => Xslt::from_file(path)?,
            };
            let folder = path.parent().unwrap_or(Path::new(""));
            let step =
                self.documents.iter().try_fold(step, |step, name| step.document(folder, name))?;
            let step = self.params.iter().fold(step, |step, (name, text)| step.param(name, text));
            let from = self.params_from.into_iter();
            return Ok(from.fold(step, |step, (name, value)| step.param_from(name, value)).into());
        }
        let base = if self.reshape { Mapping::reshape() } else { Mapping::new() };
        let set = self.set.into_iter().fold(base, |all, (field, value)| all.set(field, value));
        Ok(self.remove.into_iter().fold(set, Mapping::remove).into())
    }
}
