//! Reads a crate's modules: what each defines, imports and mentions. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Item, ItemMod, Lit, Meta, Token, UseTree};

/// The segments of a path. Those of a module start below the crate's root.
pub type Segments = Vec<String>;
pub type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    pub defined: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub imports: BTreeMap<String, Segments>,
    pub globs: Vec<Segments>,
    /// Every path in its code and in its imports.
    pub mentions: BTreeSet<Segments>,
}

pub fn read_crate(root: &Path) -> Result<Modules> {
    let mut modules = Modules::new();
    read_file(root, Vec::new(), true, &mut modules)?;
    Ok(modules)
}

/// The children of a file that `owns_folder` lie beside it, and others' in a folder of its name.
fn read_file(file: &Path, name: Segments, owns_folder: bool, modules: &mut Modules) -> Result<()> {
    let text = std::fs::read_to_string(file).with_context(|| file.display().to_string())?;
    let items = syn::parse_file(&text).with_context(|| file.display().to_string())?.items;
    let beside = file.with_file_name("");
    let folder = if owns_folder { beside.clone() } else { file.with_extension("") };
    read_items(&items, name, [&beside, &folder], modules)
}

/// A `#[path]` is relative to `beside`, and other children are in `folder`.
pub fn read_items(
    items: &[Item],
    name: Segments,
    [beside, folder]: [&Path; 2],
    modules: &mut Modules,
) -> Result<()> {
    let mut module = Module::default();
    for item in items {
        module.defined.extend(defined_name(item));
        let Item::Mod(ItemMod { attrs, ident, content, .. }) = item else {
            module.visit_item(item);
            continue;
        };
        let child = [&name[..], &[ident.to_string()]].concat();
        let inner = folder.join(ident.to_string());
        match (content, path_attribute(attrs)) {
            _ if is_for_tests(attrs) => {}
            (Some((_, items)), _) => read_items(items, child, [&inner, &inner], modules)?,
            (None, Some(path)) => read_file(&beside.join(path), child, true, modules)?,
            _ if inner.join("mod.rs").exists() => {
                read_file(&inner.join("mod.rs"), child, true, modules)?
            }
            _ => read_file(&inner.with_extension("rs"), child, false, modules)?,
        }
    }
    modules.insert(name, module);
    Ok(())
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("cfg") => {
            let condition = list.tokens.to_string().replace(' ', "");
            condition == "test" || condition.starts_with("all(test,")
        }
        _ => false,
    })
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.mentions.insert(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        self.imports.extend(alias.or(path.last().cloned()).map(|name| (name, path.clone())));
        self.mentions.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.import(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name is local, or has been imported.
        if path.segments.len() > 1 {
            self.mentions.insert(path.segments.iter().map(|step| step.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
    }

    /// `pub(in path)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
