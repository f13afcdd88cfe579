//! The forms that `#[cfg_attr(.., model(..))]` gives a type. The scan does not know which
//! conditions hold, so it takes each form for one definition of the type.

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Attribute, Data, DeriveInput, Meta, Token};

use super::syntax::words;

/// Each condition doubles the number of forms.
const MOST_CONDITIONS: usize = 4;

/// The type for each way that the conditions of its `model` attributes may turn out.
pub(super) fn forms_of(input: &DeriveInput) -> syn::Result<Vec<DeriveInput>> {
    let mut forms = Vec::new();
    let mut pending = vec![(input.clone(), 0)];
    while let Some((mut form, decided)) = pending.pop() {
        let Some(condition) = open_condition(&mut form) else {
            forms.push(form);
            continue;
        };
        if decided == MOST_CONDITIONS {
            let message = format!(
                "its `model` attributes are under more than {MOST_CONDITIONS} conditions; use fewer"
            );
            return Err(syn::Error::new(input.ident.span(), message));
        }
        for holds in [false, true] {
            let mut form = form.clone();
            for attributes in attribute_lists(&mut form) {
                *attributes = decide(attributes, &condition, holds);
            }
            pending.push((form, decided + 1));
        }
    }
    Ok(forms)
}

/// A `#[cfg_attr]`.
struct Conditional {
    /// The text of its condition, without any `not` around it.
    condition: String,
    is_negated: bool,
    attributes: Vec<Meta>,
}

impl Conditional {
    fn parse(attribute: &Attribute) -> Option<Self> {
        if !attribute.path().is_ident("cfg_attr") {
            return None;
        }
        let parts = attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
        let mut parts = parts.ok()?.into_iter();
        let (condition, is_negated) = match parts.next()? {
            Meta::List(list) if list.path.is_ident("not") => (list.tokens, true),
            other => (other.to_token_stream(), false),
        };
        Some(Self { condition: condition.to_string(), is_negated, attributes: parts.collect() })
    }

    fn mentions_model(&self) -> bool {
        let mut all = self.attributes.iter().flat_map(|it| words(it.to_token_stream()));
        all.any(|word| word == "model")
    }
}

/// A condition on which some `model` attribute of the type still depends.
fn open_condition(input: &mut DeriveInput) -> Option<String> {
    let attributes = attribute_lists(input).into_iter().flatten();
    let mut conditionals = attributes.filter_map(|attribute| Conditional::parse(attribute));
    Some(conditionals.find(Conditional::mentions_model)?.condition)
}

/// The attributes as the compiler leaves them, once it knows whether this condition holds.
fn decide(attributes: &[Attribute], condition: &str, holds: bool) -> Vec<Attribute> {
    let mut decided = Vec::new();
    for attribute in attributes {
        match Conditional::parse(attribute).filter(|it| it.condition == condition) {
            Some(conditional) if conditional.is_negated == holds => {}
            Some(conditional) => {
                for meta in conditional.attributes {
                    decided.push(Attribute { meta, ..attribute.clone() });
                }
            }
            None => decided.push(attribute.clone()),
        }
    }
    decided
}

/// The attributes of the type, and those of each of its variants and fields.
fn attribute_lists(input: &mut DeriveInput) -> Vec<&mut Vec<Attribute>> {
    let mut lists = vec![&mut input.attrs];
    match &mut input.data {
        Data::Struct(data) => lists.extend(data.fields.iter_mut().map(|field| &mut field.attrs)),
        Data::Enum(data) => {
            for variant in &mut data.variants {
                lists.push(&mut variant.attrs);
                lists.extend(variant.fields.iter_mut().map(|field| &mut field.attrs));
            }
        }
        Data::Union(_) => {}
    }
    lists
}
