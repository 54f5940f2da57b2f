//! Buckets, configured by each cloud's usual variables.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use rowsweep_core::{Error, Result};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `place` is `bucket/prefix`.
pub(super) fn open(scheme: &str, place: &str) -> Result<Arc<dyn ObjectStore>> {
    if place.contains(['@', '?']) {
        return Err(Error::usage(format!("a {scheme}:// URL has only a bucket and a prefix"))
            .remedy("Put keys and options in the cloud's variables."));
    }
    #[expect(deprecated, reason = "the alternative adds minutes to the build, for post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    // Past these, the job's own --retries take over.
    let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
    // Plain HTTP is used only where the user's own endpoint asks for it.
    let http = ClientConfigKey::AllowHttp;
    let store: object_store::Result<Box<dyn ObjectStore>> = match scheme {
        "s3" => {
            let builder = AmazonS3Builder::from_env().with_config(AmazonS3ConfigKey::Client(http), "true");
            // Every file is read back, so hashing it for the signature as well would only cost time.
            let builder =
                if variable("AWS_UNSIGNED_PAYLOAD").is_some() { builder } else { builder.with_unsigned_payload(true) };
            builder.with_bucket_name(bucket).with_retry(retry).build().map(|store| Box::new(store) as _)
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_config(GoogleConfigKey::Client(http), "true");
            builder.with_bucket_name(bucket).with_retry(retry).build().map(|store| Box::new(store) as _)
        }
        "az" => azure()
            .with_allow_http(true)
            .with_container_name(bucket)
            .with_retry(retry)
            .build()
            .map(|store| Box::new(store) as _),
        _ => {
            return Err(Error::usage(format!("{scheme}:// is not a kind of store that rowsweep knows"))
                .remedy("Give a folder, an s3://, gs:// or az:// URL, or a database."));
        }
    };
    let unusable =
        |error: &dyn std::fmt::Display| Error::refused(format!("could not open {scheme}://{place}: {error}"));
    let prefix = Path::parse(prefix).map_err(|error| unusable(&error))?;
    Ok(Arc::new(PrefixStore::new(store.map_err(|error| unusable(&error))?, prefix)))
}

/// Adds the variables of Azure's own command line, which object_store does not read.
fn azure() -> MicrosoftAzureBuilder {
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let part = |wanted: &str| {
        connection
            .split(';')
            .filter_map(|part| part.split_once('='))
            .find(|(name, _)| name.trim() == wanted)
            .map(|(_, value)| value.to_owned())
    };
    let suffixed = part("AccountName")
        .zip(part("EndpointSuffix"))
        .map(|(account, suffix)| format!("https://{account}.blob.{suffix}"));
    let settings = [
        (AzureConfigKey::AccountName, part("AccountName").or_else(|| variable("AZURE_STORAGE_ACCOUNT"))),
        (AzureConfigKey::AccessKey, part("AccountKey").or_else(|| variable("AZURE_STORAGE_KEY"))),
        (AzureConfigKey::SasKey, part("SharedAccessSignature")),
        (AzureConfigKey::Endpoint, part("BlobEndpoint").or(suffixed)),
        (AzureConfigKey::UseEmulator, part("UseDevelopmentStorage")),
    ];
    let given = settings.into_iter().filter_map(|(key, value)| Some((key, value?)));
    given.fold(MicrosoftAzureBuilder::from_env(), |builder, (key, value)| builder.with_config(key, value))
}
