//! Export and import.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use aq::{ErrorKind, Traffic, Transfer};
use aq_core::ext::counted;
use clap::Args;
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWrite, BufReader, BufWriter};

use super::App;
use crate::exit::{Exit, Outcome};
use crate::record::Record;
use crate::{diagnostics, input, progress};

const BUFFER: usize = 1 << 18;

#[derive(Args)]
pub(crate) struct Export {
    /// A new file, which only its owner can read; - is standard output
    file: PathBuf,
    /// Stop all queues and leave them stopped; the import starts those that were running
    #[arg(long)]
    stop: bool,
    /// Copy queues while they run, which is right for a test but not for a move
    #[arg(long, conflicts_with = "stop")]
    live: bool,
}

impl Export {
    pub(super) async fn run(self, app: &App) -> Outcome {
        if self.file == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(Exit::failed("an export holds secrets; name a file, or use a pipe"));
            }
            let transfer = self.write(app, tokio::io::stdout()).await?;
            transfer.notes.iter().for_each(diagnostics::note);
            return Ok(());
        }
        let name = self.file.display();
        if self.file.symlink_metadata().is_ok() {
            return Err(Exit::failed(format!(
                "{name} exists already; an export overwrites nothing"
            )));
        }
        // Only a whole export gets the name. A temporary file is its owner's alone.
        let unwritable = |error: io::Error| Exit::failed(format!("cannot write {name}: {error}"));
        let folder = self.file.parent().filter(|folder| *folder != Path::new(""));
        let folder = folder.unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().prefix(".aq-export-").tempfile_in(folder);
        let (file, draft) = draft.map_err(unwritable)?.into_parts();
        let mut file = File::from_std(file);
        let transfer = self.write(app, &mut file).await?;
        file.sync_all().await.map_err(unwritable)?;
        draft.persist_noclobber(&self.file).map_err(|refused| unwritable(refused.error))?;
        report(app, "exported", transfer).await
    }

    async fn write(&self, app: &App, to: impl AsyncWrite + Unpin) -> Outcome<Transfer> {
        let traffic = match (self.stop, self.live) {
            (true, _) => Traffic::Stop,
            (_, true) => Traffic::Allow,
            _ => Traffic::Refuse,
        };
        if self.stop {
            diagnostics::note(
                "stopping all queues, exception queues too; they stay stopped once it is written",
            );
        }
        let to = progress::bytes("exporting", None).wrap_async_write(to);
        let exported = app.aq.admin().export(BufWriter::with_capacity(BUFFER, to), traffic).await;
        exported.map_err(|error| match (error.kind(), traffic) {
            (ErrorKind::InUse, Traffic::Refuse) => Exit::failed(format!(
                "{error}; use --stop to move the queues, or --live to copy them as they run"
            )),
            _ => error.into(),
        })
    }
}

#[derive(Args)]
pub(crate) struct Import {
    /// What `aqctl export` wrote; - is standard input
    file: PathBuf,
}

impl Import {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let imported = app.stop.run_until_cancelled(self.import(app)).await;
        let interrupted = || Exit::failed("interrupted; import the same file again to finish");
        let transfer = imported.ok_or_else(interrupted)?;
        report(app, "imported", transfer.map_err(|e| e.context(input::name_of(&self.file)))?).await
    }

    async fn import(&self, app: &App) -> Outcome<Transfer> {
        let admin = app.aq.admin();
        if self.file == Path::new("-") {
            let from = progress::bytes("importing", None).wrap_async_read(tokio::io::stdin());
            return Ok(admin.import(BufReader::with_capacity(BUFFER, from)).await?);
        }
        let unreadable = |error: io::Error| Exit::failed(format!("cannot read it: {error}"));
        let mut file = File::open(&self.file).await.map_err(unreadable)?;
        let about = file.metadata().await.map_err(unreadable)?;
        let length = about.is_file().then_some(about.len());
        if about.is_file() {
            let from = progress::bytes("checking", length).wrap_async_read(&mut file);
            Transfer::check(BufReader::with_capacity(BUFFER, from), app.aq.limits()).await?;
            file.rewind().await.map_err(unreadable)?;
        }
        let from = progress::bytes("importing", length).wrap_async_read(file);
        Ok(admin.import(BufReader::with_capacity(BUFFER, from)).await?)
    }
}

async fn report(app: &App, done: &str, transfer: Transfer) -> Outcome {
    let Transfer { queues, messages, notes, .. } = transfer;
    if app.out.is_json {
        let counts = Record::default().field("queues", queues).field("messages", messages);
        return Ok(app.out.row(counts.field("notes", notes)).await?);
    }
    notes.iter().for_each(diagnostics::note);
    let (messages, queues) = (counted(messages, "message"), counted(queues, "queue"));
    Ok(app.out.write(format!("{done} {messages} in {queues}\n")).await?)
}
