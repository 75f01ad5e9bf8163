//! The attributes that say how tensors are quantised.

use super::{Attributes, NAME, Quantisation, RnnWeightScales};
use crate::constants::{data_type, quantization_mode};
use crate::desc::{element_type, sizes};
use crate::ffi::{Array, Out, Status, guard, need, supported};
use oxidnn_primitives::{Result, ensure};

fn read(
    argument: i32,
    mask: i32,
    groups: &[i64],
    data_type: i32,
    on_host: i32,
) -> Result<Quantisation> {
    ensure!(argument > 0 && mask >= 0, NAME, "argument {argument} cannot have the mask {mask}");
    element_type(data_type)?;
    Ok(Quantisation { mask, groups: sizes(groups)?, data_type, on_host: on_host != 0 })
}

/// Exports the three setters that scales and zero points both have.
macro_rules! setters {
    ($field:ident, $usual_type:ident: $by_mask:ident, $grouped:ident, $on_host:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $by_mask(
            attributes: Option<&mut Attributes>,
            argument: i32,
            mask: i32,
        ) -> Status {
            $grouped(attributes, argument, mask, 0, Array::null(), data_type::$usual_type)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $grouped(
            attributes: Option<&mut Attributes>,
            argument: i32,
            mask: i32,
            group_rank: i32,
            groups: Array<i64>,
            data_type: i32,
        ) -> Status {
            $on_host(attributes, argument, mask, group_rank, groups, data_type, 0)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $on_host(
            attributes: Option<&mut Attributes>,
            argument: i32,
            mask: i32,
            group_rank: i32,
            groups: Array<i64>,
            data_type: i32,
            on_host: i32,
        ) -> Status {
            guard(|| {
                let form = read(argument, mask, groups.get(group_rank)?, data_type, on_host)?;
                need(attributes)?.$field.insert(argument, form);
                Ok(())
            })
        }
    };
}

setters!(scales, f32:
    dnnl_primitive_attr_set_scales_mask, dnnl_primitive_attr_set_scales, dnnl_primitive_attr_set_scales_v2);
setters!(zero_points, s32:
    dnnl_primitive_attr_set_zero_points_mask, dnnl_primitive_attr_set_zero_points, dnnl_primitive_attr_set_zero_points_v2);

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_set_scales_v3(
    attributes: Option<&mut Attributes>,
    argument: i32,
    mask: i32,
    group_rank: i32,
    groups: Array<i64>,
    data_type: i32,
    on_host: i32,
    mode: i32,
) -> Status {
    if mode == quantization_mode::static_sazp {
        return dnnl_primitive_attr_set_scales_v2(
            attributes, argument, mask, group_rank, groups, data_type, on_host,
        );
    }
    guard(|| {
        supported!(
            quantization_mode::name(mode).is_none(),
            NAME,
            "scales that the primitive computes"
        );
        super::known(mode, quantization_mode::name).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_set_rnn_data_qparams(
    attributes: Option<&mut Attributes>,
    scale: f32,
    shift: f32,
) -> Status {
    guard(|| {
        need(attributes)?.rnn.data = Some([scale, shift]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_get_rnn_data_qparams(
    attributes: Option<&Attributes>,
    scale: Out<f32>,
    shift: Out<f32>,
) -> Status {
    guard(|| {
        let [own_scale, own_shift] = need(attributes)?.rnn.data();
        scale.offer(own_scale);
        shift.offer(own_shift);
        Ok(())
    })
}

/// Exports the getter and the setter of the scales of some weights of a recurrent layer.
macro_rules! rnn_weight_scales {
    ($($field:ident: $getter:ident, $setter:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $setter(attributes: Option<&mut Attributes>, count: i64, mask: i32, scales: Array<f32>) -> Status {
            guard(|| {
                ensure!(count > 0 && mask >= 0, NAME, "there cannot be {count} scales with the mask {mask}");
                need(attributes)?.rnn.$field = RnnWeightScales { mask, values: scales.get(count)?.to_vec() };
                Ok(())
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $getter(attributes: Option<&Attributes>, count: Out<i64>, mask: Out<i32>, scales: Out<*const f32>) -> Status {
            guard(|| {
                let own = &need(attributes)?.rnn.$field;
                count.offer(own.values.len() as i64);
                mask.offer(own.mask);
                scales.offer(own.values.as_ptr());
                Ok(())
            })
        }
    )*};
}

rnn_weight_scales! {
    weights: dnnl_primitive_attr_get_rnn_weights_qparams, dnnl_primitive_attr_set_rnn_weights_qparams;
    projection: dnnl_primitive_attr_get_rnn_weights_projection_qparams, dnnl_primitive_attr_set_rnn_weights_projection_qparams;
}
