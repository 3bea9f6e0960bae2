//! `Custom::AmiLookup`: an image id that is looked up at deployment, and then stays put.

use std::process::ExitCode;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use muster_aws::{Amis, Aws};
use muster_custom_resource::{Provider, Request, Resource};
use muster_images::{Found, Lookup, Query};

struct AmiLookup(Amis);

#[async_trait(?Send)]
impl Provider for AmiLookup {
    async fn apply(&self, request: &Request) -> Result<Resource> {
        let query = Query::read(request.properties())?;
        let lookup = Lookup { images: &self.0, partition: request.partition(), now: Timestamp::now() };
        let Found { image, warning } = match &request.physical_id {
            None => lookup.newest(&query).await?,
            Some(current) => lookup.again(&query, Query::read(request.old_properties()).ok().as_ref(), current).await?,
        };
        Ok(Resource::new(&image.id)
            .with("ImageId", image.id)
            .with("Name", image.name)
            .with("Architecture", image.architecture.as_str())
            .with("RootDeviceName", image.root_device)
            .with("CreationDate", format!("{:.3}", image.created))
            .with("Warning", warning.clone().unwrap_or_default())
            .warn(warning))
    }

    /// The id is someone else's image.
    async fn delete(&self, _: &str, _: &Request) -> Result<()> {
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let start = async || Ok(AmiLookup(Amis::new(&Aws::from_env().await)));
    muster_function::main(env!("CARGO_CRATE_NAME"), async || muster_custom_resource::serve(start).await).await
}
