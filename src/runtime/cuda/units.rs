//! A model's CUDA files, gathered into a few translation units.

use crate::codegen::SourceFile;
use crate::runtime::cache::Key;
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool;
use std::path::Path;
use std::process::Command;

/// Starting a compiler costs more than a kernel does.
const FILES_PER_UNIT: usize = 8;

pub(super) struct TranslationUnit<'a> {
    number: usize,
    files: Vec<&'a str>,
}

fn code(sources: &[SourceFile]) -> impl Iterator<Item = &SourceFile> {
    sources.iter().filter(|file| file.name != "plan.json")
}

pub(super) fn key(start: Key, sources: &[SourceFile]) -> Key {
    code(sources).fold(start, |key, file| key.add(&file.name).add(&file.text))
}

/// Writes the sources into `folder`.
pub(super) fn write<'a>(sources: &'a [SourceFile], folder: &Path) -> Result<Vec<TranslationUnit<'a>>, RunError> {
    code(sources).try_for_each(|file| tool::write(&folder.join(&file.name), &file.text))?;
    let names: Vec<&str> = code(sources).map(|file| &*file.name).filter(|name| name.ends_with(".cu")).collect();
    let unit = |(number, files): (usize, &[&'a str])| TranslationUnit { number, files: files.to_vec() };
    Ok(names.chunks(FILES_PER_UNIT).enumerate().map(unit).collect())
}

/// Writes the sources and compiles all their units, each with a command from `compiler`. Gives the objects' names.
pub(super) fn compile_all(
    sources: &[SourceFile],
    folder: &Path,
    compiler: impl Fn() -> Command + Sync,
) -> Result<Vec<String>, RunError> {
    let units = write(sources, folder)?;
    tool::in_parallel(units.into_iter(), |unit| unit.compile(&mut compiler(), folder)).into_iter().collect()
}

impl TranslationUnit<'_> {
    /// Gives the object's name.
    pub fn compile(&self, compiler: &mut Command, folder: &Path) -> Result<String, RunError> {
        let source = format!("unit-{}.cu", self.number);
        let object = format!("unit-{}.o", self.number);
        let includes: String = self.files.iter().map(|name| format!("#include \"{name}\"\n")).collect();
        tool::write(&folder.join(&source), includes)?;
        tool::run(Stage::DeviceCompile, compiler.current_dir(folder).args(["-c", &source, "-o", &object]))?;
        Ok(object)
    }
}
