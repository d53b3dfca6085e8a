//! Reads prototypes, type definitions, enumerators and structure layouts from a binary's DWARF.

use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, EndianSlice, NativeEndian, UnitRef};
use object::{Object, ObjectSection};

use crate::facts::Facts;

/// A variable with this prefix points to the function or variable that the rest of its name names.
pub const POINTER: &str = "pointer_to_";
/// The room that later fields may take.
const SPARE_FIELDS: [&str; 2] = ["_private", "_spare"];

type Reader<'a> = EndianSlice<'a, NativeEndian>;
type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

pub fn facts(binary: &[u8]) -> Facts {
    let file = object::File::parse(binary).unwrap();
    let section = |id: gimli::SectionId| file.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
    let dwarf = Dwarf::load(|id| section(id).map(|bytes| Reader::new(bytes, NativeEndian))).unwrap();
    let (mut headers, mut facts) = (dwarf.units(), Facts::new());
    while let Some(header) = headers.next().unwrap() {
        let unit = dwarf.unit(header).unwrap();
        let types = Types(unit.unit_ref(&dwarf));
        let root = unit.entries_tree(None).unwrap().root().unwrap().entry().clone();
        types.children(&root).iter().for_each(|entry| types.describe(entry, &mut facts));
    }
    facts
}

struct Types<'a, 'data>(UnitRef<'a, Reader<'data>>);

impl<'data> Types<'_, 'data> {
    fn describe(&self, entry: &Entry<'data>, facts: &mut Facts) {
        let Some(name) = self.name(entry) else { return };
        if let Some(name) = name.strip_prefix(POINTER) {
            facts.insert(format!("{name}: {}", self.spell(self.type_of(&self.type_of(entry).unwrap()))));
        } else if ["gex", "gasnet", "farside"].iter().any(|prefix| name.starts_with(prefix)) {
            if entry.tag() != gimli::DW_TAG_typedef {
                return self.members(&self.spell(Some(entry.clone())), entry, facts);
            }
            facts.insert(format!("typedef {name}: {}", self.spell(self.type_of(entry))));
            let mut targets = std::iter::successors(self.type_of(entry), |target| self.type_of(target));
            if let Some(target) = targets.find(|target| self.name(target).is_some() || target.has_children()) {
                self.name(&target).is_none().then(|| self.members(&name, &target, facts));
            }
        }
    }

    /// The size and members of a structure, union or enumeration.
    fn members(&self, owner: &str, entry: &Entry<'data>, facts: &mut Facts) {
        let Some(size) = number(entry, gimli::DW_AT_byte_size) else { return };
        facts.insert(format!("{owner} has {size} bytes"));
        for member in self.children(entry) {
            let name = self.name(&member).unwrap_or_default();
            if let Some(value) = number(&member, gimli::DW_AT_const_value) {
                facts.insert(format!("{owner} has {name} = {value}"));
            } else if !SPARE_FIELDS.contains(&name.as_str()) {
                let offset = number(&member, gimli::DW_AT_data_member_location).unwrap_or(0);
                facts.insert(format!("{owner} has {name} at {offset}: {}", self.spell(self.type_of(&member))));
            }
        }
    }

    /// A type, read from left to right as in Rust. Named ones have facts of their own.
    fn spell(&self, entry: Option<Entry<'data>>) -> String {
        let Some(entry) = entry else { return "void".into() };
        let (name, inner) = (self.name(&entry).unwrap_or("{...}".into()), || self.spell(self.type_of(&entry)));
        let each = |spell: &dyn Fn(&Entry<'data>) -> String| {
            Vec::from_iter(self.children(&entry).iter().map(spell)).join(", ")
        };
        match entry.tag() {
            gimli::DW_TAG_pointer_type => format!("*{}", inner()),
            gimli::DW_TAG_const_type => format!("const {}", inner()),
            gimli::DW_TAG_volatile_type => format!("volatile {}", inner()),
            gimli::DW_TAG_restrict_type => inner(),
            gimli::DW_TAG_structure_type => format!("struct {name}"),
            gimli::DW_TAG_union_type => format!("union {name}"),
            gimli::DW_TAG_enumeration_type => format!("enum {name}"),
            gimli::DW_TAG_array_type => {
                let count = |range: &Entry<'data>| {
                    number(range, gimli::DW_AT_upper_bound).map(|last| last + 1).or(number(range, gimli::DW_AT_count))
                };
                format!("[{}; {}]", inner(), each(&|range| count(range).unwrap_or(0).to_string()))
            }
            gimli::DW_TAG_subroutine_type => {
                let parameter =
                    |it: &Entry<'data>| self.type_of(it).map_or("...".into(), |kind| self.spell(Some(kind)));
                format!("fn({}) -> {}", each(&parameter), inner())
            }
            _ => name,
        }
    }

    fn name(&self, entry: &Entry<'data>) -> Option<String> {
        Some(self.0.attr_string(entry.attr_value(gimli::DW_AT_name)?).unwrap().to_string_lossy().into_owned())
    }

    fn type_of(&self, entry: &Entry<'data>) -> Option<Entry<'data>> {
        let AttributeValue::UnitRef(offset) = entry.attr_value(gimli::DW_AT_type)? else { return None };
        Some(self.0.entry(offset).unwrap())
    }

    fn children(&self, entry: &Entry<'data>) -> Vec<Entry<'data>> {
        let mut tree = self.0.entries_tree(Some(entry.offset())).unwrap();
        let mut children = tree.root().unwrap().children();
        std::iter::from_fn(|| children.next().unwrap().map(|child| child.entry().clone())).collect()
    }
}

fn number(entry: &Entry<'_>, attribute: gimli::DwAt) -> Option<i64> {
    let value = entry.attr_value(attribute)?;
    value.udata_value().map(|value| value as i64).or(value.sdata_value())
}
