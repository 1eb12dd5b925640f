//! The `#[config]` attribute. `warmlane-plugin` exports, documents and tests it.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::{
    Attribute, Data, DeriveInput, Error, Expr, ExprLit, Field, Fields, FieldsNamed, Ident, Lit,
    Meta, Type, parse_macro_input, parse_quote,
};

/// Use it as `warmlane_plugin::config`.
#[proc_macro_attribute]
pub fn config(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let item = parse_macro_input!(item as DeriveInput);
    let expanded = if arguments.is_empty() {
        expand(item)
    } else {
        Err(Error::new(Span::call_site(), "`#[config]` takes no arguments"))
    };
    expanded.unwrap_or_else(Error::into_compile_error).into()
}

fn expand(mut item: DeriveInput) -> syn::Result<TokenStream> {
    if !item.generics.params.is_empty() {
        return Err(Error::new_spanned(item.generics, "a config cannot be generic"));
    }
    let is_enum = matches!(item.data, Data::Enum(_));
    let rules = ["rename_all"].into_iter().chain(is_enum.then_some("rename_all_fields"));
    let rules =
        rules.filter(|rule| !lists(&item.attrs, "serde", rule)).map(|it| format_ident!("{it}"));
    let mut layout = quote!(#(#[serde(#rules = "camelCase")])*);
    let mut defaults = TokenStream::new();
    if let Data::Struct(data) = &mut item.data {
        match &mut data.fields {
            Fields::Named(fields) => {
                defaults =
                    take_defaults(&item.ident, fields, lists(&item.attrs, "derive", "Default"))?;
            }
            Fields::Unnamed(_) => layout = quote!(#[serde(transparent)]),
            Fields::Unit => {
                let advice = format!("write `struct {} {{}}` for no parameters", item.ident);
                return Err(Error::new_spanned(item.ident, advice));
            }
        }
    }
    Ok(quote! {
        #[derive(
            ::warmlane_plugin::runtime::serde::Deserialize,
            ::warmlane_plugin::runtime::serde::Serialize,
            ::warmlane_plugin::runtime::schemars::JsonSchema,
        )]
        #[serde(crate = "::warmlane_plugin::runtime::serde")]
        #[schemars(crate = "::warmlane_plugin::runtime::schemars")]
        #layout
        #item
        #defaults
    })
}

/// Whether one of `attributes` is `#[name(...)]` with `word` in it.
fn lists(attributes: &[Attribute], name: &str, word: &str) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let mut tokens = lists.filter(|list| list.path.is_ident(name)).flat_map(|it| it.tokens.clone());
    tokens.any(|token| matches!(token, TokenTree::Ident(ident) if ident == word))
}

/// Turns each `#[default]` into a function for serde, and implements `Default` if no field is required.
fn take_defaults(
    name: &Ident,
    fields: &mut FieldsNamed,
    derives_default: bool,
) -> syn::Result<TokenStream> {
    let (mut functions, mut initialisers) = (Vec::new(), Vec::new());
    for field in &mut fields.named {
        let default = take_default(field)?;
        let Field { ident: Some(ident), ty, attrs, .. } = field else { continue };
        if let Some(value) = default {
            let function = format_ident!("default_{ident}");
            let path = format!("{name}::{function}");
            attrs.push(parse_quote!(#[serde(default = #path)]));
            functions.push(quote!(fn #function() -> #ty { #value }));
            initialisers.push(quote!(#ident: Self::#function()));
        } else if is_option(ty) {
            initialisers.push(quote!(#ident: ::core::option::Option::None));
        }
    }
    let default = (initialisers.len() == fields.named.len() && !derives_default).then(|| {
        quote! {
            #[automatically_derived]
            impl ::core::default::Default for #name {
                fn default() -> Self {
                    Self { #(#initialisers),* }
                }
            }
        }
    });
    Ok(quote!(impl #name { #(#functions)* } #default))
}

fn take_default(field: &mut Field) -> syn::Result<Option<Expr>> {
    let Some(index) = field.attrs.iter().position(|it| it.path().is_ident("default")) else {
        return Ok(None);
    };
    Ok(Some(match field.attrs.remove(index).meta {
        Meta::Path(_) => parse_quote!(::core::default::Default::default()),
        Meta::List(list) => match list.parse_args()? {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => {
                parse_quote!(::core::convert::From::from(#text))
            }
            value => value,
        },
        other @ Meta::NameValue(_) => {
            return Err(Error::new_spanned(other, "write `#[default(VALUE)]` or `#[default]`"));
        }
    }))
}

fn is_option(field_type: &Type) -> bool {
    let Type::Path(path) = field_type else { return false };
    path.path.segments.last().is_some_and(|segment| segment.ident == "Option")
}
