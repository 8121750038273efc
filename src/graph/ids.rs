//! Positions in lists, each kind with a type of its own, so that one cannot be passed for another.

/// Declares an id: a position in some list, which indexes slices and prints after `$prefix`.
macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);

        // Not every kind of id needs every method.
        #[allow(dead_code)]
        impl $name {
            /// Stands in a table for an entry that nothing will read.
            pub const UNUSED: Self = Self(u32::MAX);

            pub const fn new(position: usize) -> Self {
                Self(position as u32)
            }

            pub const fn index(self) -> usize {
                self.0 as usize
            }

            /// The ids of a list of this length.
            pub fn all(count: usize) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
                (0..count).map(Self::new)
            }

            /// The ids that come before this one.
            pub fn earlier(self) -> impl DoubleEndedIterator<Item = Self> + Clone {
                Self::all(self.index())
            }

            /// The ids that come after this one, in a list of this length.
            pub fn later(self, count: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
                (self.index() + 1..count).map(Self::new)
            }

            /// Each item with the id of its position.
            pub fn number<T>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = (Self, T)> {
                items.into_iter().enumerate().map(|(position, item)| (Self::new(position), item))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }

        $crate::graph::ids::id_type!(@indexes $name, [T]);
        $crate::graph::ids::id_type!(@indexes $name, Vec<T>);
    };
    (@indexes $name:ident, $list:ty) => {
        impl<T> std::ops::Index<$name> for $list {
            type Output = T;

            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> std::ops::IndexMut<$name> for $list {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    };
}

pub(crate) use id_type;
