//! A section's keys, declared once: as a type, which is both read from the file and published as a schema.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, json_schema};
use serde_json::{Value, json};

/// Declares a struct whose fields are keys, with `read` and a derived schema.
///
/// `field as "key": Type = get(parse)` calls that method of the reader with the key, which is else the field's name.
/// A field's doc comment is what the manual says of its key. A field keeps its default where the key is not
/// given, or where it names no method.
#[macro_export]
macro_rules! keys {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident from $reader:ty {
        $($(#[$own:meta])* $open:vis $field:ident $(as $key:literal)?: $type:ty $(= $method:ident($($argument:expr),*))?,)*
    }) => {
        #[derive(schemars::JsonSchema)]
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$own])* $(#[schemars(rename = $key)])? $open $field: $type,)*
        }

        impl $name {
            pub(crate) fn read(section: &mut $reader) -> anyhow::Result<$name> {
                let mut own = $name::default();
                $(
                    let _key = [$($key,)? stringify!($field)][0];
                    $(if let Some(value) = section.$method(_key, $($argument),*)? {
                        own.$field = value.into();
                    })?
                )*
                Ok(own)
            }
        }
    };
}

/// An object whose keys are the user's to choose.
pub type Object = serde_json::Map<String, Value>;

/// The JSON Schema of a section, or of a value.
#[derive(Clone)]
pub struct Schema(schemars::Schema);

impl Schema {
    pub fn of<T: JsonSchema>() -> Schema {
        let settings = SchemaSettings::default()
            .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
        Schema(settings.into_generator().into_root_schema_for::<T>())
    }

    /// The same as that of a top-level section.
    pub fn like(section: &str) -> Schema {
        Schema(json_schema!({"$ref": format!("#/properties/{section}")}))
    }

    /// An object that has this under any key.
    pub fn by_name(self) -> Schema {
        Schema(json_schema!({"type": "object", "additionalProperties": self.0}))
    }

    /// Adds the keys of a table, which all take the same.
    pub fn with<'a>(mut self, keys: impl IntoIterator<Item = &'a str>, value: Schema) -> Schema {
        let properties = self.0.ensure_object().entry("properties").or_insert(json!({}));
        keys.into_iter().for_each(|key| properties[key] = value.0.clone().into());
        self
    }

    /// Gives it its words in the manual, as a doc comment does for a field.
    pub fn about(mut self, text: &str) -> Schema {
        self.0.insert("description".into(), text.into());
        self
    }

    /// Adds keys that all take a `T`, each with its words.
    pub fn with_each<'a, T: JsonSchema>(
        self,
        keys: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>,
    ) -> Schema {
        keys.into_iter()
            .fold(self, |all, (key, text)| all.with([key], Schema::of::<T>().about(text.as_ref())))
    }

    /// Adds every key that has one of these starts, as text.
    pub fn with_any_starting(mut self, starts: &[&str]) -> Schema {
        let pattern = format!("^({})", starts.join("|"));
        self.0.insert("patternProperties".into(), json!({pattern: Schema::of::<String>().0}));
        self
    }

    /// Adds the keys of another type that is read from the same section.
    pub fn and<T: JsonSchema>(self) -> Schema {
        let other = Schema::of::<T>().0;
        let properties = other.get("properties").and_then(Value::as_object).into_iter().flatten();
        properties.fold(self, |all, (key, value)| {
            all.with([key.as_str()], Schema(value.clone().try_into().unwrap_or_default()))
        })
    }

    /// As a file may be written: any scalar as text, a list of one as its value, and any key as null or not at all.
    pub fn of_a_file(mut self) -> Value {
        RecursiveTransform(|schema: &mut schemars::Schema| {
            let Some(own) = schema.as_object_mut() else { return };
            own.retain(|word, _| {
                [
                    "type",
                    "properties",
                    "patternProperties",
                    "additionalProperties",
                    "items",
                    "$ref",
                    "description",
                ]
                .contains(&word.as_str())
            });
            let kind = |schema: &Value| schema.get(0).unwrap_or(schema).as_str().map(String::from);
            let has_objects =
                own.get("items").and_then(|items| kind(&items["type"])).is_some_and(|kind| kind == "object");
            let kinds = match own.get("type").and_then(kind).as_deref() {
                None => return,
                Some("object") => json!(["object", "null"]),
                Some("array") if has_objects => json!(["array", "object", "null"]),
                Some("array") => json!(["array", "string", "number", "null"]),
                Some("boolean") => json!(["boolean", "string", "integer", "null"]),
                Some("string") => json!(["string", "number", "boolean", "null"]),
                Some(_) => json!(["number", "string", "null"]),
            };
            own.insert("type".into(), kinds);
        })
        .transform(&mut self.0);
        self.0.insert("$schema".into(), schemars::consts::meta_schemas::DRAFT2020_12.into());
        self.0.insert("title".into(), "Config".into());
        self.0.into()
    }
}
