//! The spellings that JSON writers have for a key, a number and a string of bytes.

use std::fmt;
use std::marker::PhantomData;

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};

const MAX_LABEL_BYTES: usize = 128;

/// A struct whose keys may be in any case, with or without underscores. That covers both of protobuf's names
/// for a field, and what Go's reader takes. Two spellings of one key are a duplicate.
pub struct AnyCase<T>(pub T);

/// A struct that can be read as [`AnyCase`].
pub trait Spelling {
    /// The keys that have only one spelling.
    const EXACT: &[&str];
}

impl<'de, T: Deserialize<'de> + Spelling> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + Spelling> Visitor<'de> for Object<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(Respelt { map, fields: &[], exact: T::EXACT })
            }
        }

        deserializer.deserialize_map(Object(PhantomData)).map(Self)
    }
}

/// A map whose keys are changed to the names of the struct that reads it.
struct Respelt<A> {
    map: A,
    fields: &'static [&'static str],
    exact: &'static [&'static str],
}

impl<'de, A: MapAccess<'de>> Deserializer<'de> for Respelt<A> {
    type Error = A::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        visitor.visit_map(Self { fields, ..self })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Respelt<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        fn letters(key: &str) -> impl Iterator<Item = u8> {
            key.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
        }
        let Some(key) = self.map.next_key::<String>()? else { return Ok(None) };
        let field = self.fields.iter().find(|field| letters(field).eq(letters(&key)) && !self.exact.contains(field));
        seed.deserialize(StrDeserializer::new(field.map_or(&key, |field| field))).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

/// A name or a number. protobuf's mapping writes numbers with or without quotes, and enums either way.
pub struct Label(pub String);

impl Label {
    /// Its exact value, if that is a whole number which fits. It may have a fraction and an exponent.
    pub fn whole<T: TryFrom<i128>>(&self) -> Option<T> {
        let (number, exponent) = self.0.split_once(['e', 'E']).unwrap_or((&self.0, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !whole.ends_with(|c: char| c.is_ascii_digit()) || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
        let scale = || 10i128.checked_pow(exponent.unsigned_abs().try_into().ok()?);
        let value = match (digits, exponent) {
            (0, _) => 0,
            (_, 0..) => digits.checked_mul(scale()?)?,
            _ => digits / scale().filter(|scale| digits % scale == 0)?,
        };
        value.try_into().ok()
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = Label;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a name or a whole number")
            }

            fn visit_u64<E>(self, number: u64) -> Result<Label, E> {
                Ok(Label(number.to_string()))
            }

            fn visit_i64<E>(self, number: i64) -> Result<Label, E> {
                Ok(Label(number.to_string()))
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Label, E> {
                if number.abs() >= 2f64.powi(53) {
                    return Err(E::custom(format_args!("{number:e} may have lost digits, so it needs quotes")));
                }
                Ok(Label(number.to_string()))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Label, E> {
                if text.len() > MAX_LABEL_BYTES {
                    return Err(E::custom(format_args!("a name or a number has more than {MAX_LABEL_BYTES} bytes")));
                }
                Ok(Label(text.to_owned()))
            }
        }

        deserializer.deserialize_any(Text)
    }
}

/// Bytes in either base64 alphabet, padded or not, on one line or several.
pub struct Base64(pub Vec<u8>);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = Base64;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a base64 string")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Base64, E> {
                const LENIENT: GeneralPurposeConfig =
                    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
                const ENGINES: [GeneralPurpose; 2] =
                    [GeneralPurpose::new(&STANDARD, LENIENT), GeneralPurpose::new(&URL_SAFE, LENIENT)];
                let bytes = ENGINES[0].decode(text).or_else(|_| {
                    let text: String = text.split_ascii_whitespace().collect();
                    ENGINES[usize::from(text.contains(['-', '_']))].decode(text)
                });
                bytes.map(Base64).map_err(|error| E::custom(format_args!("bad base64: {error}")))
            }
        }

        deserializer.deserialize_str(Text)
    }
}
