use std::sync::Arc;
use std::time::{Duration, SystemTime};

use l1w_aws::{DynamoStore, SdkConfig, Tables, read_secret};
use l1w_engine::{Engine, Error, Result};
use l1w_publishing::Datasets;
use tokio::sync::Mutex;

use crate::process::{optional_env, with_endpoint_from};
use crate::{Settings, required_env, wiring};

/// How long a warm function goes on with the settings that it has read.
const SETTINGS_LIFETIME: Duration = Duration::from_secs(300);

/// One stack's tables and settings. The engine that it hands out follows changes to the settings.
pub struct Deployment {
    pub dynamodb: SdkConfig,
    pub tables: Tables,
    pub aws: SdkConfig,
    source: Source,
    loaded: Mutex<Option<Loaded>>,
}

enum Source {
    Fixed(Settings),
    /// The name of the stack whose secrets hold them.
    Secrets(String),
}

struct Loaded {
    // The monotonic clock may stand still while Lambda freezes the process.
    at: SystemTime,
    text: [String; 2],
    configured: Arc<Configured>,
}

pub struct Configured {
    pub settings: Settings,
    pub engine: Arc<Engine>,
    pub datasets: Datasets,
}

impl Deployment {
    /// `aws` is for the lanes' KMS keys.
    pub fn fixed(dynamodb: SdkConfig, tables: Tables, aws: SdkConfig, settings: Settings) -> Self {
        Self { dynamodb, tables, aws, source: Source::Fixed(settings), loaded: Mutex::default() }
    }

    /// A stack that template.yaml made, reached with the caller's own AWS credentials.
    pub async fn of_stack(stack: &str) -> Self {
        let aws = l1w_aws::loader().load().await;
        let source = Source::Secrets(stack.into());
        Self {
            dynamodb: aws.clone(),
            tables: Tables::of_stack(stack),
            aws,
            source,
            loaded: Mutex::default(),
        }
    }

    /// From a function's environment. Only `sam local` sets more than the stack's name.
    pub async fn from_env() -> Result<Self> {
        let mut deployment = Self::of_stack(&required_env("L1W_STACK")?).await;
        deployment.dynamodb = with_endpoint_from("L1W_DYNAMODB_ENDPOINT", &deployment.aws);
        if let Some(text) = optional_env("L1W_SETTINGS") {
            deployment.source = Source::Fixed(Settings::parse(&text)?);
        }
        Ok(deployment)
    }

    pub async fn configured(&self) -> Result<Arc<Configured>> {
        let mut loaded = self.loaded.lock().await;
        let is_fixed = matches!(self.source, Source::Fixed(_));
        let fresh = |loaded: &&Loaded| {
            is_fixed || loaded.at.elapsed().is_ok_and(|age| age < SETTINGS_LIFETIME)
        };
        if let Some(loaded) = loaded.as_ref().filter(fresh) {
            return Ok(loaded.configured.clone());
        }
        let text = match &self.source {
            Source::Fixed(_) => Default::default(),
            Source::Secrets(stack) => self.read_secrets(stack).await?,
        };
        let configured = match (loaded.take().filter(|loaded| loaded.text == text), &self.source) {
            (Some(unchanged), _) => unchanged.configured,
            (None, Source::Fixed(settings)) => self.configure(settings.clone()),
            (None, Source::Secrets(_)) => {
                self.configure(Settings::parse(&text[0])?.extended_by(&text[1])?)
            }
        };
        Ok(loaded.insert(Loaded { at: SystemTime::now(), text, configured }).configured.clone())
    }

    /// What the template wrote, and what the user has added where no deploy can overwrite it.
    async fn read_secrets(&self, stack: &str) -> Result<[String; 2]> {
        let [network, settings] = ["network", "settings"].map(|name| format!("{stack}-{name}"));
        let (first, own) =
            tokio::try_join!(read_secret(&self.aws, &network), read_secret(&self.aws, &settings))?;
        let missing = || {
            Error::Settings(format!(
                "there is no secret {network}: check the stack's name and the region"
            ))
        };
        Ok([first.ok_or_else(missing)?, own.unwrap_or_default()])
    }

    fn configure(&self, settings: Settings) -> Arc<Configured> {
        let store = DynamoStore::new(&self.dynamodb, self.tables.clone());
        Arc::new(wiring::configure(store, &self.aws, settings))
    }
}
