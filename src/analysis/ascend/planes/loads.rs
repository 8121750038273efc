//! Reads buffers. One that lies like a plane is used where it is; any other is gathered from.

use super::builder::PlaneBuilder;
use super::pairs::Pair;
use super::values::{PlaneLowering, PlaneValue};
use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators};
use crate::analysis::ascend::{Coordinate, Layout, Method, Role};
use crate::analysis::loops::ValueId;

/// Where a gather finds its elements.
struct GatherPlaces {
    offsets: Reg,
    steps: Vec<(usize, Expr)>,
}

/// The type in which the bits of `dtype` are moved and converted.
pub(super) fn stored_as(dtype: DType) -> DType {
    match dtype {
        DType::Bool => DType::U8,
        DType::U16 => DType::I16,
        DType::U32 => DType::I32,
        DType::U64 => DType::I64,
        other => other,
    }
}

impl PlaneBuilder {
    pub fn load(&mut self, dtype: DType, shape: PlaneShape, home: PlaneHome) -> PlaneValue {
        let stored = self.plane(stored_as(dtype), shape, Packing::Dense, home);
        self.held(stored, dtype)
    }

    /// A value of `dtype`, from a plane of it as stored or, for bytes, as f16.
    fn held(&mut self, mut stored: Reg, dtype: DType) -> PlaneValue {
        if stored.dtype.bytes() == 1 {
            stored = self.convert(stored, DType::F16);
        }
        match dtype {
            DType::Bool => {
                let number = self.convert(stored, DType::F32);
                self.compare(CompareOp::Gt, number, 0.0).into()
            }
            DType::I8 | DType::U8 => self.convert(stored, DType::I32).into(),
            DType::I16 | DType::U16 => {
                let number = self.convert(stored, DType::F32);
                let word = self.convert(number, DType::I32);
                if dtype == DType::U16 { self.extended(word, dtype) } else { word }.into()
            }
            DType::I64 | DType::U64 => self.unpacked(stored).into(),
            _ => stored.into(),
        }
    }
}

impl PlaneLowering<'_> {
    /// Value `id`, from the buffer of access `at`.
    pub fn read(&mut self, at: usize, id: ValueId) -> PlaneValue {
        let recipe = self.recipe;
        let access = &self.subject.accesses[at];
        let transfer = recipe.transfers[at].as_ref().expect("an access that supplies a value has a transfer");
        let shape = self.b.shape_over(access.axes);
        if recipe.lies_like_a_plane(at) {
            return self.b.load(access.dtype, shape, PlaneHome::Buffer(at));
        }
        if transfer.method == Method::Transposed {
            let turned = self.b.plane(stored_as(access.dtype), shape, Packing::Turned(at), PlaneHome::Worked(at));
            let dense = self.b.emit(PlaneOp::Copy(turned), turned.dtype, shape);
            return self.b.held(dense, access.dtype);
        }
        let (dtype, home) = match access.role {
            Role::Load(load) if load != id => (self.subject.nest.values[id].dtype, PlaneHome::Worked(at)),
            _ => (access.dtype, PlaneHome::Buffer(recipe.holder(self.subject, at).unwrap_or(at))),
        };
        let mut source = self.b.plane(stored_as(dtype), PlaneShape::Window(at), Packing::Dense, home);
        let tap = recipe.halo(self.subject, at).and_then(|halo| (&access.map.base - &halo.lowest).as_const());
        if dtype.bytes() == 1 {
            // No gather takes bytes.
            source = self.b.convert(source, DType::F16);
        }
        if let Some(pattern) = recipe.thinning(at) {
            let picked = self.b.emit(PlaneOp::Pick(pattern, source), source.dtype, shape);
            return self.b.held(picked, dtype);
        }
        let GatherPlaces { offsets, steps } = self.places(at, &transfer.layout, shape, source.dtype.bytes() as i64);
        let mut gather = |dtype: DType, byte: i64| {
            let base = tap.unwrap_or(0) * source.dtype.bytes() as i64 + byte;
            let op = PlaneOp::Gather { source: source.read_as(dtype), offsets, base, steps: steps.clone() };
            self.b.emit(op, dtype, shape)
        };
        if dtype.bytes() == 8 {
            return Pair::new(gather(DType::I32, 0), gather(DType::I32, 4)).into();
        }
        let gathered = gather(source.dtype, 0);
        self.b.held(gathered, dtype)
    }

    /// A gather takes a row at a time, so what is the same all along a row goes into its base and needs no table.
    fn places(&mut self, at: usize, layout: &Layout, shape: PlaneShape, element_bytes: i64) -> GatherPlaces {
        let subject = self.subject;
        let label = self.b.label.clone();
        self.b.label = format!("{label}_at").into();
        let innermost = self.b.program.dims_of(shape).next();
        let mut steps = Vec::new();
        let mut parts: Vec<Operand> = Vec::new();
        for (order, dim) in layout.dims.iter().enumerate() {
            let pitch = self.b.size(TilingSize::BufferPitch { access: at, dim: order }) * element_bytes;
            let (mut position, length) = match dim.coordinate {
                Coordinate::Axis(axis) => {
                    let own = self.b.program.dims_of(PlaneShape::Tile(AxisSet::only(axis))).next();
                    if let Some(outer) = own.filter(|_| own != innermost && !dim.reversed) {
                        steps.push((outer, pitch));
                        continue;
                    }
                    (self.coordinate(axis).into(), self.length(axis))
                }
                Coordinate::Lookup(lookup) => {
                    let lookup = &subject.accesses[at].lookups.as_deref().unwrap_or_default()[lookup];
                    (self.position(&lookup.coordinate), lookup.extent.clone())
                }
            };
            if dim.reversed {
                position = self.mirrored(position, length).into();
            }
            parts.push(self.b.mul(position, pitch).into());
        }
        parts.sort_by_key(|part| self.b.breadth(part));
        let sum = parts.into_iter().reduce(|a, b| self.b.add(a, b).into()).unwrap_or(0.into());
        let row = innermost.map_or(PlaneShape::POINT, |dim| PlaneShape::Tile(self.b.program.dims[dim]));
        let offsets = self.b.filled(&sum, self.b.shape_of(&sum).joined(row));
        self.b.label = label;
        GatherPlaces { offsets, steps }
    }

    /// How long the current tile is along an axis.
    pub fn length(&mut self, axis: usize) -> Expr {
        match self.recipe.frame.whole.has(axis) {
            true => self.subject.extent(axis).clone(),
            false => self.b.size(TilingSize::Length(axis)),
        }
    }

    /// The same position, counted from the other end.
    pub fn mirrored(&mut self, position: Operand, length: Expr) -> Reg {
        let negated = self.b.mul(position, -1);
        self.b.add(negated, length - 1)
    }
}
