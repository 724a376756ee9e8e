use clap::Args;

use super::App;
use crate::exit::Outcome;

#[derive(Args)]
pub(crate) struct Serve {}

impl Serve {
    /// Every client runs the time manager, so that needs nothing here.
    pub(super) async fn run(self, app: &App) -> Outcome {
        Ok(app.aq.runner().run_until(app.stop.cancelled()).await?)
    }
}
