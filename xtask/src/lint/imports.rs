//! Reads a crate's source, and lists which module refers to which. Test code is left out.
//!
//! A reference is a path that starts with `crate`, `super`, `self` or the name of a child module:
//! in a `use`, in code, or among a macro's arguments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, ImplItem, Item, UseTree};

/// A path from the crate's root. That of the root itself is empty.
pub type Names = Vec<String>;

pub struct Reference {
    pub from: Names,
    /// The module that defines what is referred to.
    pub to: Names,
    /// As `FILE:LINE`.
    pub place: String,
}

#[derive(Default)]
pub struct Crate {
    modules: BTreeMap<Names, Module>,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// In the order of their declarations.
    children: Vec<String>,
    /// As written, each with its line.
    paths: Vec<(Names, usize)>,
    /// The names that a `use` brings in, and the paths that they stand for.
    imports: BTreeMap<String, Names>,
}

impl Crate {
    /// `source` is the folder of `lib.rs`.
    pub fn read(source: &Path) -> Result<Self> {
        let mut this = Self::default();
        this.add_file(&source.join("lib.rs"), source, Names::new())?;
        Ok(this)
    }

    /// The modules that `lib.rs` declares, in its order.
    pub fn top_level(&self) -> &[String] {
        &self.modules[&Names::new()].children
    }

    pub fn references(&self) -> Vec<Reference> {
        let mut references = Vec::new();
        for (from, module) in &self.modules {
            references.extend(module.paths.iter().filter_map(|(path, line)| {
                let place = format!("{}:{line}", module.file.display());
                Some(Reference { from: from.clone(), to: self.resolve(from, path, 16)?, place })
            }));
        }
        references
    }

    /// The module that `path` leads to from `from`, through at most `hops` re-exports.
    /// `None` if it leaves the crate, or names something local.
    fn resolve(&self, from: &Names, path: &[String], hops: usize) -> Option<Names> {
        let mut at = from.clone();
        for (index, name) in path.iter().enumerate() {
            let module = self.modules.get(&at)?;
            match name.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if module.children.contains(name) => at.push(name.clone()),
                _ => {
                    let Some(import) = module.imports.get(name).filter(|_| hops > 0) else {
                        return (index > 0).then_some(at);
                    };
                    return self.resolve(&at, &[import, &path[index + 1..]].concat(), hops - 1);
                }
            }
        }
        Some(at)
    }

    /// `folder` holds the files of the module's children.
    fn add_file(&mut self, file: &Path, folder: &Path, names: Names) -> Result<()> {
        let parse = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?);
        let syntax = parse().with_context(|| format!("cannot read {}", file.display()))?;
        self.add_items(&syntax.items, file, folder, names)
    }

    fn add_items(
        &mut self,
        items: &[Item],
        file: &Path,
        folder: &Path,
        names: Names,
    ) -> Result<()> {
        let mut module = Module { file: file.into(), ..Module::default() };
        for item in items {
            let Item::Mod(child) = item else {
                module.visit_item(item);
                continue;
            };
            if is_for_tests(&child.attrs) {
                continue;
            }
            let name = child.ident.to_string();
            let (folder, names) =
                (folder.join(&name), [&names[..], std::slice::from_ref(&name)].concat());
            let beside = folder.with_extension("rs");
            match &child.content {
                Some((_, items)) => self.add_items(items, file, &folder, names)?,
                None if beside.exists() => self.add_file(&beside, &folder, names)?,
                None => self.add_file(&folder.join("mod.rs"), &folder, names)?,
            }
            module.children.push(name);
        }
        self.modules.insert(names, module);
        Ok(())
    }
}

impl Module {
    fn add_path(&mut self, path: &[Ident]) {
        let line = path.last().map_or(0, |name| name.span().start().line);
        self.paths.push((path.iter().map(Ident::to_string).collect(), line));
    }

    fn add_use(&mut self, prefix: &[Ident], tree: &UseTree) {
        let with = |name: &Ident| [prefix, std::slice::from_ref(name)].concat();
        let (name, alias) = match tree {
            UseTree::Path(path) => return self.add_use(&with(&path.ident), &path.tree),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(prefix, tree));
            }
            UseTree::Glob(_) => return self.add_path(prefix),
            UseTree::Name(it) if it.ident == "self" => {
                (&it.ident, prefix.last().unwrap_or(&it.ident))
            }
            UseTree::Name(it) => (&it.ident, &it.ident),
            UseTree::Rename(it) => (&it.ident, &it.rename),
        };
        self.add_path(&with(name));
        self.imports.insert(alias.to_string(), with(name).iter().map(Ident::to_string).collect());
    }

    /// A macro's arguments have no fixed grammar, so any names joined by `::` count as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut runs, mut colons) = (Vec::<Vec<Ident>>::new(), 0);
        for token in tokens {
            match (token, mem::take(&mut colons), runs.last_mut()) {
                (TokenTree::Punct(sign), before, _) if sign.as_char() == ':' => colons = before + 1,
                (TokenTree::Ident(name), 2, Some(run)) => run.push(name),
                (TokenTree::Ident(name), ..) => runs.push(vec![name]),
                (TokenTree::Group(group), ..) => self.add_tokens(group.stream()),
                _ => runs.push(Vec::new()),
            }
        }
        runs.iter().filter(|run| run.len() > 1).for_each(|run| self.add_path(run));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let attributes: &[Attribute] = match item {
            Item::Const(it) => &it.attrs,
            Item::Enum(it) => &it.attrs,
            Item::Fn(it) => &it.attrs,
            Item::Impl(it) => &it.attrs,
            Item::Macro(it) => &it.attrs,
            Item::Static(it) => &it.attrs,
            Item::Struct(it) => &it.attrs,
            Item::Trait(it) => &it.attrs,
            Item::Type(it) => &it.attrs,
            Item::Use(it) => &it.attrs,
            _ => &[],
        };
        if !is_for_tests(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(function) if is_for_tests(&function.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.add_use(&[], tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A name on its own may be a variable that is called like a module.
        if path.segments.len() > 1 && path.leading_colon.is_none() {
            self.add_path(&Vec::from_iter(path.segments.iter().map(|it| it.ident.clone())));
        }
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }

    /// `pub(in crate::a)` takes nothing from `a`.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Whether there is a `#[cfg(test)]`, or a `#[cfg(any(test, ...))]` as on fixtures and fuzz targets.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.filter_map(|attribute| attribute.meta.require_list().ok()).any(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        condition == "test"
            || condition.starts_with("any(test,")
            || condition.starts_with("all(test,")
    })
}
