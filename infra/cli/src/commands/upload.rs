//! `muster upload`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::{
    console::{Consent, PLAIN},
    release::{Release, bucket_name},
    session::Session,
};

#[derive(clap::Args)]
pub struct Args {
    /// The release, as `make dist` leaves it
    #[arg(long, value_name = "DIR", default_value = "dist")]
    dist: PathBuf,
    /// A bucket in the region of the stacks that will use it
    #[arg(long)]
    bucket: String,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let (console, bucket, release) = (&session.console, bucket_name(&args.bucket)?, Release::read(&args.dist)?);
    let upload = release.upload_to(session.aws().await?, &bucket).await?;
    let plan = upload.plan();
    let is_agreed = console.agree(&plan, args.consent)?;
    if is_agreed {
        upload.run(console).await?;
    }
    console.line(PLAIN, &release.prefix);
    console.document(&json!({ "bucket": bucket, "prefix": release.prefix, "plan": plan, "applied": is_agreed }));
    Ok(())
}
