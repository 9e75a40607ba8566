//! The `FromRow` derive. Use it as `pgweir::FromRow`, with pgweir's feature `derive`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Field, LitStr, Member, parse_macro_input, parse_quote};

/// Reads each field of a struct from the column of its name, or by position for a tuple struct.
///
/// | On a field | Effect |
/// |---|---|
/// | `#[pgweir(rename = "name")]` | reads the column of that name |
/// | `#[pgweir(flatten)]` | reads the field, which is `FromRow` itself, from the same row |
/// | `#[pgweir(skip)]` | reads nothing, and uses the field's `Default` |
#[proc_macro_derive(FromRow, attributes(pgweir))]
pub fn derive_from_row(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

enum Source {
    Column(Option<LitStr>),
    Flatten,
    Skip,
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(syn::Error::new_spanned(&input.ident, "FromRow can be derived only for a struct"));
    };
    let (bounds, mut values, mut position) = (&mut input.generics.make_where_clause().predicates, Vec::new(), 0usize);
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let kind = &field.ty;
        let (value, bound) = match source(field)? {
            Source::Flatten => (quote!(::pgweir::FromRow::from_row(row)?), quote!(::pgweir::FromRow)),
            Source::Skip => (quote!(::core::default::Default::default()), quote!(::core::default::Default)),
            Source::Column(renamed) => {
                let column = match (renamed, &member) {
                    (Some(name), _) => quote!(#name),
                    (None, Member::Named(name)) => {
                        let name = name.unraw().to_string();
                        quote!(#name)
                    }
                    (None, Member::Unnamed(_)) => quote!(#position),
                };
                position += 1;
                (quote!(row.try_get(#column)?), quote!(::pgweir::types::FromSqlOwned))
            }
        };
        values.push(quote!(#member: #value));
        bounds.push(parse_quote!(#kind: #bound));
    }
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        impl #parameters ::pgweir::FromRow for #name #arguments #bounds {
            fn from_row(row: &::pgweir::Row) -> ::core::result::Result<Self, ::pgweir::Error> {
                ::core::result::Result::Ok(Self { #(#values),* })
            }
        }
    })
}

fn source(field: &Field) -> syn::Result<Source> {
    let mut source = Source::Column(None);
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("pgweir")) {
        attribute.parse_nested_meta(|option| {
            source = match option.path.get_ident().map(ToString::to_string).as_deref() {
                Some("rename") => Source::Column(Some(option.value()?.parse()?)),
                Some("flatten") => Source::Flatten,
                Some("skip") => Source::Skip,
                _ => return Err(option.error("expected `rename = \"name\"`, `flatten` or `skip`")),
            };
            Ok(())
        })?;
    }
    Ok(source)
}
