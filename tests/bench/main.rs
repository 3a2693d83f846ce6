//! Measures the product beside its alternatives, and prints the tables of `docs/performance.md`.
//! Each measurement gets a fresh stack, on anvil with 1 s blocks and `finalized` two behind.

mod baselines;
mod blobs;
mod datasets;
mod gas;
mod intake;
mod rig;
mod scale;
mod shapes;
mod speed;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use l1w_tests::stack::{ACT_AS_L1W, use_as_l1w};

use crate::shapes::Input;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Section {
    Gas,
    Blobs,
    Speed,
    Scale,
    Intake,
    Datasets,
}

#[derive(Parser)]
struct Args {
    /// Files of lines, each as PATH or PATH:GROUP, where GROUP lines arrive a block. The last
    /// also serves the other sections. By default, made-up data of several shapes
    inputs: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "gas,speed")]
    only: Vec<Section>,
    /// Add the made-up shapes to the gas table
    #[arg(long)]
    shapes: bool,
    /// Stretch or cut the last input to so many payloads, for speed and intake
    #[arg(long)]
    payloads: Option<usize>,
    /// How many runs each figure of speed is the median of
    #[arg(long, default_value_t = 3)]
    runs: u32,
    /// Time only the rows of speed and intake whose names hold this
    #[arg(long, default_value = "")]
    rows: String,
    /// The sizes of the datasets
    #[arg(long, value_delimiter = ',', default_value = "7500,10000,20000,50000,100000,1000000")]
    entries: Vec<usize>,
    /// Measure another build of l1w, such as an earlier release. Give its full path
    #[arg(long)]
    program: Option<PathBuf>,
    /// Where to draw the gas table, as SVG
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    // `cargo bench` builds no other program, so this one stands in for l1w in its child processes.
    if std::env::var_os(ACT_AS_L1W).is_some() {
        return l1w::main();
    }
    let args = Args::parse();
    use_as_l1w(args.program.clone().unwrap_or_else(|| std::env::current_exe().unwrap()));
    // Cargo runs benchmarks in their package's folder.
    std::env::set_current_dir(l1w_tests::lambda::root()).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(run(args));
    ExitCode::SUCCESS
}

async fn run(args: Args) {
    let mut inputs =
        if args.shapes || args.inputs.is_empty() { shapes::made_up() } else { Vec::new() };
    inputs.extend(args.inputs.iter().map(|input| Input::read(input)));
    let given = &inputs.last().unwrap().payloads;
    let payloads = &shapes::stretch(given, args.payloads.unwrap_or(given.len()));
    for section in args.only {
        match section {
            Section::Gas => gas::run(&inputs, args.chart.as_deref()).await,
            Section::Blobs => blobs::run(&inputs).await,
            Section::Speed => speed::run(payloads, args.runs, &args.rows).await,
            Section::Scale => scale::run(given).await,
            Section::Datasets => datasets::run(&args.entries).await,
            Section::Intake => intake::run(payloads, &args.rows).await,
        }
        println!();
    }
}
