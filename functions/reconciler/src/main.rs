use std::sync::Arc;

use l1w_capture::Capture;
use l1w_runtime::{Deployment, deadline};
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    l1w_runtime::init_logging();
    let stack = &l1w_runtime::required_env("L1W_STACK")?;
    let deployment = &Arc::new(Deployment::from_env().await?);
    let capture = &Capture::new(deployment.clone());
    let handler = |event: LambdaEvent<Value>| async move {
        let configured = &deployment.configured().await?;
        for line in
            l1w_reconciler::handle(stack, configured, capture, deadline(event.context.deadline()))
                .await
        {
            println!("{line}");
        }
        Ok::<_, Error>(())
    };
    lambda_runtime::run(service_fn(handler)).await
}
