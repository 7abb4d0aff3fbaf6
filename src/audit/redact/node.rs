//! The nodes that make up the outline of a JSON value.

/// The value of a node.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Value<'j> {
    Object,
    Array,
    /// A string, a number, `true`, `false` or `null`, as it is written in the JSON text.
    Scalar(&'j str),
    /// A value that is a credential, according to its key or a neighboring entry.
    Secret,
    TooDeep,
}

/// One value in the JSON text. Nodes are listed in text order, so each comes after its parent.
pub(crate) struct Node<'j> {
    pub parent: Option<usize>,
    /// The key as it is written, with its quotes.
    pub key: Option<&'j str>,
    pub value: Value<'j>,
    pub depth: usize,
    /// The sum of the node's positions in all the arrays and very wide objects that contain it.
    /// Nodes with a lower rank are kept first.
    pub rank: usize,
    /// How many entries the value has in the text, including those that are not listed.
    pub entries: usize,
}
