//! Puts a sample together from its formats' records, and checks it by them.

use std::path::Path;

use aq::transform::Function;
use aq::{Aq, Config, Result};

use super::{Origin, format_1, format_2};

pub(super) const CURRENT: u32 = 2;

pub(super) fn of(release: &Path) -> u32 {
    if release.ends_with("0.1.0") { 1 } else { 2 }
}

/// A client with the functions that the samples' transformations call.
pub(super) async fn open(url: &str) -> Aq {
    let double = Function::new(|number: i64| number.checked_mul(2).ok_or("too large"));
    let config = aq_core::ext::without_judge(Config::default())
        .transform_function("double", double)
        .xslt_function("{urn:shop}upper", |arguments| {
            Ok(arguments[0].to_text().to_uppercase().into())
        });
    config.connect(url).await.unwrap()
}

/// Stores one of everything that this format has.
pub(super) async fn fill(url: &str, format: u32) -> Result<()> {
    let aq = open(url).await;
    format_1::contents::definitions(&aq, url).await?;
    if format >= 2 {
        format_2::contents::fill(url).await?;
    }
    format_1::contents::messages(&aq, url).await?;
    aq.close().await;
    Ok(())
}

/// How many queues and messages its export has.
pub(super) fn exported(format: u32) -> (u64, u64) {
    let parts = [format_1::EXPORTED, format_2::EXPORTED].into_iter().take(format as usize);
    parts.fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1))
}

pub(super) async fn check_and_use(url: &str, format: u32, origin: Origin) -> Result<()> {
    let aq = open(url).await;
    format_1::checks::everything(&aq, origin).await?;
    if format >= 2 {
        format_2::checks::everything(&aq, origin).await?;
        // This adopts the database, without which format 1's registrations would be held.
        format_2::uses::everything(&aq, origin).await?;
    }
    format_1::uses::everything(&aq, origin).await?;
    aq.close().await;
    Ok(())
}
