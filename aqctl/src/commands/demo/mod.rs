//! A shop's queues with live traffic, in a folder that goes when the command ends.

mod browser;
mod shop;
mod traffic;

use std::io::{self, IsTerminal};
use std::path::Path;

use aq::Aq;
use aq::server::http::HttpApi;
use clap::Args;

use super::App;
use super::serve_http::HttpServer;
use crate::exit::{Exit, Outcome};
use crate::record::Record;
use crate::{diagnostics, signals};

#[derive(Args)]
pub(crate) struct Demo {
    /// The console's port on this machine [default: any that is free]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the console's address, without opening a browser
    #[arg(long)]
    no_open: bool,
}

impl Demo {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("aq-demo-").tempdir();
        let folder =
            folder.map_err(|error| Exit::failed(format!("cannot make a folder: {error}")))?;
        let urls = ["shop.db", "warehouse.db"].map(|name| url_of(&folder.path().join(name)));
        let (shop, warehouse) = (aq::connect(&urls[0]).await?, aq::connect(&urls[1]).await?);
        let outcome = tokio::select! {
            biased;
            () = app.stop.cancelled() => Ok(()),
            () = signals::hangup() => Ok(()),
            outcome = self.show(app, &shop, &warehouse, &urls) => outcome,
        };
        tokio::join!(shop.close(), warehouse.close());
        folder
            .close()
            .map_err(|error| Exit::failed(format!("cannot remove its folder: {error}")))?;
        outcome
    }

    async fn show(&self, app: &App, shop: &Aq, warehouse: &Aq, urls: &[String; 2]) -> Outcome {
        let server = HttpServer::bind(HttpApi::new(shop), &self.port.to_string(), None).await?;
        shop::define(shop, warehouse, &urls[1]).await?;
        traffic::send_a_backlog(shop).await?;
        let (console, database) = (server.console_link(), &urls[0]);
        let greeting = match app.out.is_json {
            true => {
                Record::default().field("console", &console).field("url", database).to_json_line()
            }
            false => format!(
                "The console is at {console}\n\
                 In another terminal, try: aqctl --url {database} queue list\n\
                 Ctrl-C ends the demo and removes its database.\n"
            ),
        };
        app.out.write(greeting).await?;
        let opening = async {
            if !self.no_open
                && io::stdout().is_terminal()
                && let Err(error) = browser::open(&console).await
            {
                diagnostics::note(format_args!("cannot open a browser: {error}"));
            }
            std::future::pending().await
        };
        tokio::select! {
            () = opening => Ok(()),
            () = server.run_until(app.stop.clone()) => Ok(()),
            ran = shop.runner().run() => Ok(ran?),
            () = traffic::run(shop, warehouse) => Ok(()),
        }
    }
}

fn url_of(file: &Path) -> String {
    let path = file.display().to_string();
    format!("sqlite:{}", path.replace('%', "%25").replace('?', "%3F").replace('#', "%23"))
}
