use anyhow::Result;

use crate::dev::{Options, Stack};
use crate::signals::interruption;

pub async fn run(options: Options) -> Result<()> {
    let mut interrupted = std::pin::pin!(interruption()?);
    let mut stack = tokio::select! {
        stack = Stack::start(&options) => stack?,
        () = &mut interrupted => return Ok(()),
    };
    let details = options.dir.join("dev.json");
    let url = &stack.info.api_url;
    eprintln!(
        "Ready at {url}, with a console at {url}/console. The API key is in {}.",
        details.display()
    );
    let outcome = tokio::select! {
        error = stack.failure() => Err(error),
        () = interrupted => Ok(()),
    };
    stack.stop().await;
    outcome
}
