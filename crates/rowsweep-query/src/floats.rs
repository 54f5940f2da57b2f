//! Where a float meets a decimal, both are floats, as in the source databases. Left to itself, DataFusion would make
//! the float a decimal of 15 places, which fails for a large one and makes a small one zero.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

#[derive(Debug)]
pub(crate) struct FloatsPrevail;

impl FunctionRewrite for FloatsPrevail {
    fn name(&self) -> &str {
        "floats_prevail"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let is = |operand: &Expr, test: fn(&DataType) -> bool| operand.get_type(schema).is_ok_and(|own| test(&own));
        let mut has_float = false;
        if matches!(
            expr,
            Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) | Expr::ScalarFunction(_)
        ) {
            expr.apply_children(|operand| {
                has_float |= is(operand, DataType::is_floating);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        expr.map_children(|operand| match has_float && is(&operand, DataType::is_decimal) {
            true => Ok(Transformed::yes(cast(operand, DataType::Float64))),
            false => Ok(Transformed::no(operand)),
        })
    }
}
