// This file was generated with `clorinde`. Do not modify.

#[derive(Debug, postgres_types::FromSql, Clone, PartialEq)]
#[postgres(name = "address")]
pub struct Address {
    #[postgres(name = "city")]
    pub city: String,
    #[postgres(name = "zip")]
    pub zip: i32,
}
#[derive(Debug)]
pub struct AddressBorrowed<'a> {
    pub city: &'a str,
    pub zip: i32,
}
impl<'a> From<AddressBorrowed<'a>> for Address {
    fn from(AddressBorrowed { city, zip }: AddressBorrowed<'a>) -> Self {
        Self { city: city.into(), zip }
    }
}
impl<'a> postgres_types::FromSql<'a> for AddressBorrowed<'a> {
    fn from_sql(
        ty: &postgres_types::Type,
        out: &'a [u8],
    ) -> Result<AddressBorrowed<'a>, Box<dyn std::error::Error + Sync + Send>> {
        let fields = match *ty.kind() {
            postgres_types::Kind::Composite(ref fields) => fields,
            _ => unreachable!(),
        };
        let mut out = out;
        let num_fields = postgres_types::private::read_be_i32(&mut out)?;
        if num_fields as usize != fields.len() {
            return std::result::Result::Err(
                std::convert::Into::into(
                    format!("invalid field count: {} vs {}", num_fields, fields.len()),
                ),
            );
        }
        let _oid = postgres_types::private::read_be_i32(&mut out)?;
        let city = postgres_types::private::read_value(fields[0].type_(), &mut out)?;
        let _oid = postgres_types::private::read_be_i32(&mut out)?;
        let zip = postgres_types::private::read_value(fields[1].type_(), &mut out)?;
        Ok(AddressBorrowed { city, zip })
    }
    fn accepts(ty: &postgres_types::Type) -> bool {
        ty.name() == "address" && ty.schema() == "public"
    }
}
impl<'a> postgres_types::ToSql for AddressBorrowed<'a> {
    fn to_sql(
        &self,
        ty: &postgres_types::Type,
        out: &mut postgres_types::private::BytesMut,
    ) -> Result<postgres_types::IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let AddressBorrowed { city, zip } = self;
        let fields = match *ty.kind() {
            postgres_types::Kind::Composite(ref fields) => fields,
            _ => unreachable!(),
        };
        out.extend_from_slice(&(fields.len() as i32).to_be_bytes());
        for field in fields {
            out.extend_from_slice(&field.type_().oid().to_be_bytes());
            let base = out.len();
            out.extend_from_slice(&[0; 4]);
            let r = match field.name() {
                "city" => postgres_types::ToSql::to_sql(city, field.type_(), out),
                "zip" => postgres_types::ToSql::to_sql(zip, field.type_(), out),
                _ => unreachable!(),
            };
            let count = match r? {
                postgres_types::IsNull::Yes => -1,
                postgres_types::IsNull::No => {
                    let len = out.len() - base - 4;
                    if len > i32::MAX as usize {
                        return Err(Into::into("value too large to transmit"));
                    }
                    len as i32
                }
            };
            out[base..base + 4].copy_from_slice(&count.to_be_bytes());
        }
        Ok(postgres_types::IsNull::No)
    }
    fn accepts(ty: &postgres_types::Type) -> bool {
        if ty.name() != "address" {
            return false;
        }
        match *ty.kind() {
            postgres_types::Kind::Composite(ref fields) => {
                if fields.len() != 2 {
                    return false;
                }
                fields
                    .iter()
                    .all(|f| match f.name() {
                        "city" => <&'a str as postgres_types::ToSql>::accepts(f.type_()),
                        "zip" => <i32 as postgres_types::ToSql>::accepts(f.type_()),
                        _ => false,
                    })
            }
            _ => false,
        }
    }
    fn to_sql_checked(
        &self,
        ty: &postgres_types::Type,
        out: &mut postgres_types::private::BytesMut,
    ) -> Result<postgres_types::IsNull, Box<dyn std::error::Error + Sync + Send>> {
        postgres_types::__to_sql_checked(self, ty, out)
    }
}
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(non_camel_case_types)]
pub enum Status {
    open,
    paid,
}
impl<'a> postgres_types::ToSql for Status {
    fn to_sql(
        &self,
        ty: &postgres_types::Type,
        buf: &mut postgres_types::private::BytesMut,
    ) -> Result<postgres_types::IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let s = match *self {
            Status::open => "open",
            Status::paid => "paid",
        };
        buf.extend_from_slice(s.as_bytes());
        std::result::Result::Ok(postgres_types::IsNull::No)
    }
    fn accepts(ty: &postgres_types::Type) -> bool {
        if ty.name() != "status" {
            return false;
        }
        match *ty.kind() {
            postgres_types::Kind::Enum(ref variants) => {
                if variants.len() != 2 {
                    return false;
                }
                variants
                    .iter()
                    .all(|v| match &**v {
                        "open" => true,
                        "paid" => true,
                        _ => false,
                    })
            }
            _ => false,
        }
    }
    fn to_sql_checked(
        &self,
        ty: &postgres_types::Type,
        out: &mut postgres_types::private::BytesMut,
    ) -> Result<postgres_types::IsNull, Box<dyn std::error::Error + Sync + Send>> {
        postgres_types::__to_sql_checked(self, ty, out)
    }
}
impl<'a> postgres_types::FromSql<'a> for Status {
    fn from_sql(
        ty: &postgres_types::Type,
        buf: &'a [u8],
    ) -> Result<Status, Box<dyn std::error::Error + Sync + Send>> {
        match std::str::from_utf8(buf)? {
            "open" => Ok(Status::open),
            "paid" => Ok(Status::paid),
            s => Result::Err(Into::into(format!("invalid variant `{}`", s))),
        }
    }
    fn accepts(ty: &postgres_types::Type) -> bool {
        if ty.name() != "status" {
            return false;
        }
        match *ty.kind() {
            postgres_types::Kind::Enum(ref variants) => {
                if variants.len() != 2 {
                    return false;
                }
                variants
                    .iter()
                    .all(|v| match &**v {
                        "open" => true,
                        "paid" => true,
                        _ => false,
                    })
            }
            _ => false,
        }
    }
}
