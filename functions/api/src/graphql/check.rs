//! Checks a whole request before any of it runs. The GraphQL library expands fragments before it applies
//! its own limits, and it runs one mutation before it looks at the next.

use std::collections::BTreeSet;

use async_graphql::parser::types::{
    ExecutableDocument, Field, OperationDefinition, OperationType, Selection, SelectionSet,
};
use async_graphql::{Name, Variables};
use async_graphql_value::{ConstValue, Value};
use l1w_engine::Rejection;
use l1w_engine::limits::MAX_REQUEST_BYTES;

use super::bytes::payload_size;

/// The parser recurses on brackets with no limit of its own; counting them all bounds their depth.
const MAX_BRACKETS: usize = 256;
/// The parser takes hundreds of bytes for each.
const MAX_WORDS: usize = 40_000;
/// With fragments expanded. The introspection query of common tools has about 200.
const MAX_SELECTIONS: usize = 2_000;
const MAX_NESTING: usize = 32;
const MAX_MUTATIONS: usize = 100;
/// Of all arguments but payloads, with variables expanded.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

const EMBED_DATA: &str = "embedData";

pub fn check_text(query: &str) -> Result<(), String> {
    let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    if query.matches(['[', '{']).count() > MAX_BRACKETS {
        Err(format!("the query has more than {MAX_BRACKETS} brackets; split it"))
    } else if words.filter(|word| !word.is_empty()).count() + query.matches('"').count() > MAX_WORDS
    {
        Err(format!(
            "the query has more than {MAX_WORDS} words, or a long list with a value that is not a byte"
        ))
    } else {
        Ok(())
    }
}

/// What a document comes to, with its fragments and variables expanded.
struct Tally<'a> {
    document: &'a ExecutableDocument,
    variables: &'a Variables,
    operation: Option<&'a OperationDefinition>,
    /// Whether that is the operation that will run.
    is_chosen: bool,
    fragments_reached: BTreeSet<&'a Name>,
    selections: usize,
    payload_bytes: usize,
    argument_bytes: usize,
    /// The names under which the present operation's mutations answer.
    mutations: BTreeSet<&'a Name>,
}

/// Returns how many payloads the operation that will run publishes.
pub fn check_document(
    document: &ExecutableDocument,
    variables: &Variables,
    operation_name: Option<&str>,
) -> Result<usize, String> {
    let mut tally = Tally {
        document,
        variables,
        operation: None,
        is_chosen: false,
        fragments_reached: BTreeSet::new(),
        selections: 0,
        payload_bytes: 0,
        argument_bytes: 0,
        mutations: BTreeSet::new(),
    };
    let (mut payloads, mut declared) = (0, &[][..]);
    for (name, operation) in document.operations.iter() {
        tally.operation = Some(&operation.node);
        tally.is_chosen =
            operation_name.is_none_or(|wanted| name.is_some_and(|name| name == wanted));
        tally.add(&operation.node.selection_set.node, 0)?;
        let mutations = std::mem::take(&mut tally.mutations).len();
        if tally.is_chosen {
            (payloads, declared) = (mutations, &operation.node.variable_definitions);
        }
    }
    for (name, fragment) in &document.fragments {
        if !tally.fragments_reached.contains(name) {
            tally.add(&fragment.node.selection_set.node, 0)?;
        }
    }

    let is_declared =
        |name: &Name| declared.iter().any(|variable| variable.node.name.node == *name);
    match variables.keys().find(|name| payloads > 0 && !is_declared(name)) {
        Some(name) => {
            Err(format!("the variable {name:.64} is given, and the query does not declare it"))
        }
        None => Ok(payloads),
    }
}

impl<'a> Tally<'a> {
    fn add(&mut self, set: &'a SelectionSet, nesting: usize) -> Result<(), String> {
        self.selections += set.items.len();
        if self.selections > MAX_SELECTIONS || nesting > MAX_NESTING {
            return Err(format!(
                "the query is too large: with its fragments expanded, it may have {MAX_SELECTIONS} \
                 fields, nested {MAX_NESTING} deep"
            ));
        }
        for selection in &set.items {
            let directives = selection.node.directives().iter();
            for (_, value) in directives.flat_map(|directive| &directive.node.arguments) {
                self.check_condition(&value.node)?;
                self.argument_bytes += self.size_of(&value.node);
            }
            let inner = match &selection.node {
                Selection::Field(field) => {
                    self.add_field(&field.node)?;
                    Some(&field.node.selection_set)
                }
                Selection::InlineFragment(fragment) => Some(&fragment.node.selection_set),
                Selection::FragmentSpread(spread) => {
                    let name = &spread.node.fragment_name.node;
                    self.fragments_reached.insert(name);
                    self.document.fragments.get(name).map(|fragment| &fragment.node.selection_set)
                }
            };
            if self.payload_bytes > MAX_REQUEST_BYTES {
                return Err(Rejection::RequestTooLarge(self.payload_bytes).to_string());
            } else if self.argument_bytes > MAX_ARGUMENT_BYTES {
                return Err(format!(
                    "the arguments are too large: the limit is {MAX_ARGUMENT_BYTES} bytes"
                ));
            }
            inner.map_or(Ok(()), |inner| self.add(&inner.node, nesting + 1))?;
        }
        Ok(())
    }

    fn add_field(&mut self, field: &'a Field) -> Result<(), String> {
        let is_mutation = field.name.node == EMBED_DATA && self.is_in_mutation();
        let mut names = BTreeSet::new();
        for (name, value) in &field.arguments {
            if !names.insert(&name.node) {
                return Err(format!("the argument {:.64} is given twice", name.node));
            }
            // The library would hand on a null as it does an argument that is left out.
            if is_mutation && self.is_null(&value.node) {
                return Err(format!(
                    "{:.64}: it cannot be null; give it a value, or leave it out",
                    name.node
                ));
            }
            match is_mutation && name.node == "data" {
                true => self.payload_bytes += self.size_of(&value.node),
                false => self.argument_bytes += 1 + self.size_of(&value.node),
            }
        }
        // The library would run both, and answer with one id.
        if is_mutation && !self.mutations.insert(&field.response_key().node) {
            return Err(format!("two calls of {EMBED_DATA} have one name; give each an alias"));
        }
        match self.mutations.len() > MAX_MUTATIONS {
            true => Err(format!("a request holds at most {MAX_MUTATIONS} mutations")),
            false => Ok(()),
        }
    }

    fn is_in_mutation(&self) -> bool {
        self.operation.is_some_and(|operation| operation.ty == OperationType::Mutation)
    }

    fn is_null(&self, value: &Value) -> bool {
        match value {
            Value::Variable(name) => self.variable(name) == Some(&ConstValue::Null),
            literal => *literal == Value::Null,
        }
    }

    /// The library takes a variable of `@skip` for false unless it is given, whatever its default.
    fn check_condition(&self, condition: &Value) -> Result<(), String> {
        let is_given = |name| matches!(self.variables.get(name), Some(ConstValue::Boolean(_)));
        match condition {
            Value::Variable(name) if self.is_chosen && self.is_in_mutation() && !is_given(name) => {
                Err(format!(
                    "the variable {name:.64} decides what is published; give it as true or false"
                ))
            }
            _ => Ok(()),
        }
    }

    fn size_of(&self, value: &Value) -> usize {
        match value {
            Value::Variable(name) => self.variable(name).map_or(1, payload_size),
            Value::List(items) => items.iter().map(|item| self.size_of(item).max(1)).sum(),
            Value::Object(fields) => fields.values().map(|field| self.size_of(field).max(1)).sum(),
            scalar => scalar.clone().into_const().as_ref().map_or(1, payload_size),
        }
    }

    fn variable(&self, name: &Name) -> Option<&'a ConstValue> {
        self.variables.get(name).or_else(|| {
            let mut declared = self.operation?.variable_definitions.iter();
            let variable = declared.find(|variable| variable.node.name.node == *name)?;
            Some(&variable.node.default_value.as_ref()?.node)
        })
    }
}
