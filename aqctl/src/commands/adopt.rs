use super::App;
use crate::exit::Outcome;
use crate::record::Record;

pub(super) async fn run(app: &App) -> Outcome {
    let was_copy = app.aq.admin().adopt().await?;
    let written = match (app.out.is_json, was_copy) {
        (true, _) => app.out.row(Record::default().field("was_copy", was_copy)).await,
        (_, true) => app.out.write("adopted; runners serve this database as the original\n").await,
        (_, false) => app.out.write("this database is the original already\n").await,
    };
    Ok(written?)
}
