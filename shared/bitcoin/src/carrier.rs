//! The two ways in which a transaction holds a frame.

use bitcoin::opcodes::all::{OP_2DROP, OP_CHECKSIG, OP_DROP, OP_RETURN};
use bitcoin::script::{Builder, Instruction, PushBytes};
use bitcoin::{CompressedPublicKey, Script, ScriptBuf, Transaction};
use l1w_chain::Carrier;

const MAX_PUSH_BYTES: usize = 520;
/// With its pushes, its drops and the check of the signature, a script is then the 3,600 bytes
/// that nodes relay.
const SCRIPT_DATA_BYTES: usize = 3_540;

/// The fewest pieces of at most `most` bytes, all about equal. So no piece is a single byte, for
/// which the relay rules demand an opcode.
fn pieces(mut data: &[u8], most: usize) -> impl Iterator<Item = &[u8]> {
    (1..=data.len().div_ceil(most))
        .rev()
        .filter_map(move |left| data.split_off(..data.len().div_ceil(left)))
}

fn push(builder: Builder, data: &[u8]) -> Builder {
    builder.push_slice(<&PushBytes>::try_from(data).unwrap_or(PushBytes::empty()))
}

pub fn op_return(frame: &[u8]) -> ScriptBuf {
    push(Builder::new().push_opcode(OP_RETURN), frame).into_script()
}

pub fn script_count(frame: &[u8]) -> usize {
    frame.len().div_ceil(SCRIPT_DATA_BYTES)
}

/// Each pushes its share of the frame, drops it, and checks the lane's signature.
pub fn drop_scripts(frame: &[u8], key: CompressedPublicKey) -> Vec<ScriptBuf> {
    let script = |share| {
        let pushes: Vec<_> = pieces(share, MAX_PUSH_BYTES).collect();
        let pair = |builder, pair: &[&[u8]]| {
            pair.iter().copied().fold(builder, push).push_opcode(if pair.len() == 2 {
                OP_2DROP
            } else {
                OP_DROP
            })
        };
        pushes
            .chunks(2)
            .fold(Builder::new(), pair)
            .push_slice(key.to_bytes())
            .push_opcode(OP_CHECKSIG)
            .into_script()
    };
    pieces(frame, SCRIPT_DATA_BYTES).map(script).collect()
}

/// What a script pushes before its key, if it is of that form.
fn dropped(script: &Script) -> Option<Vec<u8>> {
    let instructions: Vec<_> = script.instructions().collect::<Result<_, _>>().ok()?;
    let [body @ .., Instruction::PushBytes(_), Instruction::Op(OP_CHECKSIG)] = &instructions[..]
    else {
        return None;
    };
    let mut data = Vec::new();
    for instruction in body {
        match instruction {
            Instruction::PushBytes(bytes) => data.extend(bytes.as_bytes()),
            Instruction::Op(OP_DROP | OP_2DROP) => {}
            Instruction::Op(_) => return None,
        }
    }
    Some(data)
}

pub fn carrier_of(tx: &Transaction) -> Carrier {
    match tx.output.first().is_some_and(|output| output.script_pubkey.is_op_return()) {
        true => Carrier::OpReturn,
        false => Carrier::DataDrop,
    }
}

/// `spent` is the script of each input's coin. Only a witness that such a script commits to counts:
/// anyone can alter another.
pub fn data_in(tx: &Transaction, spent: &[ScriptBuf]) -> Vec<u8> {
    if let Some(output) = tx.output.first().filter(|output| output.script_pubkey.is_op_return()) {
        return match output.script_pubkey.instructions().nth(1) {
            Some(Ok(Instruction::PushBytes(bytes))) => bytes.as_bytes().into(),
            _ => Vec::new(),
        };
    }
    let committed = tx.input.iter().zip(spent).take_while(|(_, coin)| coin.is_p2wsh());
    committed
        .map_while(|(input, _)| dropped(Script::from_bytes(input.witness.last()?)))
        .flatten()
        .collect()
}
