use std::io::Read;
use std::path::{Path, PathBuf};

use aq::xml::{Limits, LocalFiles, Parser, Stylesheet};
use clap::Args;

use crate::exit::{Exit, Outcome};
use crate::output::{Output, printable};
use crate::{diagnostics, values};

#[derive(Args)]
pub(crate) struct Xslt {
    /// An XSLT stylesheet, which may read local files but never the network
    stylesheet: PathBuf,
    /// The XML document; - is standard input
    input: PathBuf,
    /// Give a stylesheet parameter this text as its value
    #[arg(long = "param", value_name = "K=V", value_parser = values::assignment)]
    params: Vec<(String, String)>,
}

impl Xslt {
    pub(crate) async fn run(self, limits: &aq::Limits, out: &Output) -> Outcome {
        if out.is_json {
            return Err(Exit::Usage(
                "error: xslt prints what the stylesheet makes, so --json does not apply\n".into(),
            ));
        }
        Ok(out.write(self.transform(limits.for_xml())?).await?)
    }

    fn transform(self, limits: Limits) -> Outcome<Vec<u8>> {
        let stylesheet = Stylesheet::builder()
            .name(self.stylesheet.to_string_lossy())
            .limits(limits)
            .resolver(LocalFiles::new());
        let stylesheet = stylesheet.compile(read(&self.stylesheet)?).map_err(Exit::failed)?;
        let parser = Parser::new().name(self.input.to_string_lossy()).resolver(LocalFiles::new());
        let input = parser.limits(limits).parse(read(&self.input)?).map_err(Exit::failed)?;
        let mut transformation = stylesheet
            .transformation()
            .on_message(|text| diagnostics::write(&(printable(text.as_bytes()) + "\n")));
        for (name, value) in &self.params {
            transformation = transformation.param(name, value.as_str());
        }
        Ok(transformation.run(&input).map_err(Exit::failed)?.into_bytes())
    }
}

/// As bytes, because an XML file names its own encoding.
fn read(path: &Path) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    read.map_err(|error| Exit::failed(format!("cannot read {path:?}: {error}")))
}
