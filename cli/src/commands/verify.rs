use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use l1w_engine::model::Address;
use l1w_format::receipt::Receipt;
use l1w_reader::{Verified, verify};
use l1w_runtime::{Family, parse_address, without_quoted_values};
use serde_json::json;

use crate::input;
use crate::nodes::node_urls;
use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  l1w receipt $ID > invoice.receipt.json
  l1w verify invoice.receipt.json invoice.pdf --sender 0xf39F... --rpc-url $NODE")]
pub struct Args {
    receipt: PathBuf,
    /// The data, byte for byte. `-` is standard input
    file: PathBuf,
    /// The address that you trust; do not take it from the receipt
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    sender: Address,
    /// A node; repeat it for failover
    #[arg(long, required = true, value_name = "URL")]
    rpc_url: Vec<String>,
}

pub async fn run(args: Args, output: &mut Output) -> Result<()> {
    let receipt = serde_json::from_str::<Receipt>(&input::read_text(&args.receipt)?);
    let receipt =
        receipt.map_err(|error| anyhow::anyhow!(without_quoted_values(&error.to_string())));
    let receipt = receipt.with_context(|| {
        format!("{} is not a receipt that this release reads", args.receipt.display())
    })?;
    let archive = Family::of_address(&args.sender.0).archive(&node_urls(&args.rpc_url)?);
    let Verified { block, time } =
        verify(&*archive, &receipt, input::digest(&args.file)?, &args.sender).await?;
    let (sender, time) = (args.sender, Timestamp::from_second(time.try_into()?)?);
    let (mode, done) = match (&receipt.anchor, &receipt.blob) {
        (Some(_), _) => ("anchor", "anchored"),
        (None, Some(_)) => ("blob", "published"),
        (None, None) => ("embed", "published"),
    };
    let result = json!({"sender": sender, "mode": mode, "chain_id": receipt.chain_id, "block_number": block, "time": time});
    Ok(output
        .result(&result, format!("verified: {sender} {done} it in block {block}, at {time}"))?)
}
