//! Removing what may still have messages.

use aq::Removal;

use super::App;
use crate::exit::{Exit, Outcome};

pub(super) async fn remove_if_empty(app: &App, removal: Removal<'_>) -> Outcome {
    app.aq.admin().remove_if_empty(removal).await?.map_err(|losses| {
        Exit::failed(format!("{removal} has {losses}; add --drop-messages to remove it anyway"))
    })
}
