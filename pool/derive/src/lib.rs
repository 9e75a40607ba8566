//! The `FromRow` derive. Use it as `pgweir::FromRow`, with pgweir's feature `derive`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Field, Fields, LitStr, Type, parse_macro_input, parse_quote_spanned};

/// Reads each field of a struct from the column of its name. A tuple struct is read as a tuple is.
///
/// | On a named field | Effect |
/// |---|---|
/// | `#[pgweir(rename = "name")]` | reads the column of that name |
/// | `#[pgweir(flatten)]` | reads the field, which is `FromRow` itself, from the same row |
/// | `#[pgweir(skip)]` | reads nothing, and uses the field's `Default` |
#[proc_macro_derive(FromRow, attributes(pgweir))]
pub fn derive_from_row(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

enum Source {
    /// With no option, a field is read from the column of its name or position.
    Column,
    Renamed(LitStr),
    Flatten,
    Skip,
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "FromRow can be derived only for a struct"));
    };
    if let Some(attribute) = input.attrs.iter().find(is_ours) {
        return Err(Error::new_spanned(attribute, "`#[pgweir]` goes on a field, and not on the struct"));
    }
    let (bounds, mut values) = (&mut input.generics.make_where_clause().predicates, Vec::new());
    for field in &data.fields {
        let (source, kind) = (source(field)?, &field.ty);
        let bound = match source {
            Source::Column | Source::Renamed(_) => quote_spanned!(kind.span()=> ::pgweir::types::FromSqlOwned),
            Source::Flatten => quote_spanned!(kind.span()=> ::pgweir::FromRow),
            Source::Skip => quote_spanned!(kind.span()=> ::core::default::Default),
        };
        // With the field's span, the compiler points at the field whose type does not convert.
        bounds.push(parse_quote_spanned!(kind.span()=> #kind: #bound));
        values.extend(field.ident.as_ref().map(|name| {
            let column = name.unraw().to_string();
            match source {
                Source::Column => quote!(#name: row.try_get(#column)?),
                Source::Renamed(column) => quote!(#name: row.try_get(#column)?),
                Source::Flatten => quote!(#name: ::pgweir::FromRow::from_row(row)?),
                Source::Skip => quote!(#name: ::core::default::Default::default()),
            }
        }));
    }
    let value = if let Fields::Unnamed(_) = data.fields {
        let names: Vec<_> = (0..data.fields.len()).map(|position| format_ident!("value_{position}")).collect();
        quote!({
            let (#(#names,)*) = ::pgweir::FromRow::from_row(row)?;
            Self(#(#names),*)
        })
    } else {
        quote!(Self { #(#values),* })
    };
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        impl #parameters ::pgweir::FromRow for #name #arguments #bounds {
            fn from_row(row: &::pgweir::Row) -> ::core::result::Result<Self, ::pgweir::Error> {
                ::core::result::Result::Ok(#value)
            }
        }
    })
}

fn is_ours(attribute: &&Attribute) -> bool {
    attribute.path().is_ident("pgweir")
}

fn source(field: &Field) -> syn::Result<Source> {
    let mut source = Source::Column;
    for attribute in field.attrs.iter().filter(is_ours) {
        attribute.parse_nested_meta(|option| {
            if field.ident.is_none() {
                return Err(option.error("a tuple struct is read by position; name its fields to give them options"));
            }
            if !matches!(source, Source::Column) {
                return Err(option.error("a field takes only one of `rename`, `flatten` and `skip`"));
            }
            source = match option.path.get_ident().map(ToString::to_string).as_deref() {
                Some("rename") => Source::Renamed(option.value()?.parse()?),
                Some("flatten") => Source::Flatten,
                Some("skip") => Source::Skip,
                _ => return Err(option.error("expected `rename = \"name\"`, `flatten` or `skip`")),
            };
            Ok(())
        })?;
    }
    if matches!(field.ty, Type::Reference(_)) && !matches!(source, Source::Skip) {
        return Err(Error::new_spanned(&field.ty, "a field cannot borrow from the row; use a type such as `String`"));
    }
    Ok(source)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mistake_is_a_compile_error_that_says_what_to_write() {
        for (item, words) in [
            ("enum Item { One }", "only for a struct"),
            ("#[pgweir(rename_all = \"camelCase\")] struct Item { id: i64 }", "goes on a field"),
            ("struct Item { #[pgweir(default)] id: i64 }", "expected `rename = \"name\"`, `flatten` or `skip`"),
            ("struct Item { #[pgweir(rename = name)] id: i64 }", "expected string literal"),
            ("struct Item { #[pgweir(skip)] #[pgweir(rename = \"n\")] id: i64 }", "only one of"),
            ("struct Item(#[pgweir(flatten)] Inner, i64);", "name its fields"),
            ("struct Item<'a> { name: &'a str }", "such as `String`"),
        ] {
            let error = super::expand(syn::parse_str(item).unwrap()).unwrap_err().to_string();
            assert!(error.contains(words), "{item}: {error}");
        }
    }
}
