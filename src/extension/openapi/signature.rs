//! What the types of a handler's arguments and result say about its route.

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{OriginalUri, Path, Query, RawQuery, State},
    http::HeaderMap,
    response::Response,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::JsonBody;

/// Schemas are made only when somebody asks for the document.
type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

/// The types that a handler takes and returns.
#[derive(Clone, Default)]
pub struct Signature {
    pub(crate) path: Option<MakeSchema>,
    pub(crate) query: Option<MakeSchema>,
    pub(crate) body: Option<MakeSchema>,
    pub(crate) is_body_optional: bool,
    /// With its media type.
    pub(crate) reply: Option<(&'static str, MakeSchema)>,
}

/// An argument of a described handler. For an extractor of your own, write an empty `impl`, or call that of the
/// extractor that it wraps.
pub trait Extractor {
    /// Notes what the extractor reads from the request.
    fn describe(_: &mut Signature) {}
}

impl<T> Extractor for State<T> {}
impl<T> Extractor for Extension<T> {}
impl Extractor for Bytes {}
impl Extractor for HeaderMap {}
impl Extractor for OriginalUri {}
impl Extractor for RawQuery {}

impl<T: JsonSchema> Extractor for Path<T> {
    fn describe(signature: &mut Signature) {
        signature.path = Some(T::json_schema);
    }
}

impl<T: JsonSchema> Extractor for Query<T> {
    fn describe(signature: &mut Signature) {
        signature.query = Some(T::json_schema);
    }
}

impl<T: JsonSchema> Extractor for Json<T> {
    fn describe(signature: &mut Signature) {
        signature.body = Some(T::json_schema);
    }
}

impl<T: JsonSchema> Extractor for JsonBody<T> {
    fn describe(signature: &mut Signature) {
        <Json<T> as Extractor>::describe(signature);
    }
}

impl<T: JsonSchema> Extractor for Option<JsonBody<T>> {
    fn describe(signature: &mut Signature) {
        JsonBody::<T>::describe(signature);
        signature.is_body_optional = true;
    }
}

/// The result of a described handler. It is described as status 200.
pub trait Reply {
    /// Notes what the reply holds.
    fn describe(_: &mut Signature) {}
}

impl Reply for Response {}

impl Reply for String {
    fn describe(signature: &mut Signature) {
        signature.reply = Some(("text/plain", Self::json_schema));
    }
}

impl<T: JsonSchema> Reply for Json<T> {
    fn describe(signature: &mut Signature) {
        signature.reply = Some(("application/json", SchemaGenerator::subschema_for::<T>));
    }
}

impl<T: Reply, E> Reply for Result<T, E> {
    fn describe(signature: &mut Signature) {
        T::describe(signature);
    }
}

/// A reply with headers.
impl<H, T: Reply, const N: usize> Reply for ([H; N], T) {
    fn describe(signature: &mut Signature) {
        T::describe(signature);
    }
}

/// An async function of up to six [`Extractor`]s that returns a [`Reply`].
#[diagnostic::on_unimplemented(note = "each argument must be an `Extractor`, and the result a `Reply`")]
pub trait DescribedHandler<Arguments> {
    /// What it takes and returns.
    fn signature() -> Signature;
}

macro_rules! describe_handlers {
    ($(($($argument:ident),*))*) => {$(
        impl<H, R, $($argument: Extractor),*> DescribedHandler<($($argument,)*)> for H
        where
            H: FnOnce($($argument),*) -> R,
            R: Future<Output: Reply>,
        {
            fn signature() -> Signature {
                let mut signature = Signature::default();
                $($argument::describe(&mut signature);)*
                R::Output::describe(&mut signature);
                signature
            }
        }
    )*};
}

describe_handlers!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));
