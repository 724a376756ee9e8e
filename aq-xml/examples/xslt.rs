//! Transforms a file: `xslt STYLESHEET INPUT [--param NAME=VALUE]...`, where `-` is standard input.

use std::error::Error;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use aq_xml::{LocalFiles, Parser, Stylesheet};

fn read(path: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match path {
        "-" => io::stdin().read_to_end(&mut bytes).map(|_| bytes),
        _ => std::fs::read(path),
    }
    .map_err(|cause| format!("cannot read `{path}`: {cause}"))
}

fn transform(xsl: &str, xml: &str, params: &[(&str, &str)]) -> Result<(), Box<dyn Error>> {
    let stylesheet =
        Stylesheet::builder().name(xsl).resolver(LocalFiles::new()).compile(read(xsl)?)?;
    let input = Parser::new().name(xml).resolver(LocalFiles::new()).parse(read(xml)?)?;
    let mut transformation = stylesheet.transformation().on_message(|text| eprintln!("{text}"));
    for &(name, value) in params {
        transformation = transformation.param(name, value);
    }
    let mut stdout = io::stdout();
    stdout.write_all(&transformation.run(&input)?.into_bytes())?;
    Ok(stdout.flush()?)
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (files, options) = arguments.split_at(arguments.len().min(2));
    let params: Option<Vec<_>> = options
        .chunks(2)
        .map(|option| option.get(1).filter(|_| option[0] == "--param")?.split_once('='))
        .collect();
    let ([xsl, xml], Some(params)) = (files, params) else {
        eprintln!("usage: xslt STYLESHEET INPUT [--param NAME=VALUE]...");
        return ExitCode::from(2);
    };
    match transform(xsl, xml, &params) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
