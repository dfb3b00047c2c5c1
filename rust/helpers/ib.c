// SPDX-License-Identifier: GPL-2.0

#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_rxe.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/uverbs_ioctl.h>

CONSTANT(u32, IB_MGMT_MAD_SIZE);
CONSTANT(u32, IB_PORT_CM_SUP);
CONSTANT(u16, UVERBS_ATTR_CREATE_CQ_EVENT_FD);
CONSTANT(u16, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM);
CONSTANT(u16, UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM);

HELPER(struct ib_device *, ib_alloc_device, size_t size, struct net *net)
{
	return _ib_alloc_device(size, net ?: &init_net);
}

HELPER(void, ib_mark_name_assigned_by_user, struct ib_device *device)
{
	ib_mark_name_assigned_by_user(device);
}

HELPER(struct device *, ib_device_dev, struct ib_device *device)
{
	return &device->dev;
}

/* A rename may overlap this, which then gives a mix of the two names. */
HELPER(void, ib_device_read_name, const struct ib_device *device, char *name)
{
	data_race(memcpy(name, device->name, IB_DEVICE_NAME_MAX));
}

HELPER(bool, ib_device_try_get, struct ib_device *device)
{
	return ib_device_try_get(device);
}

/* ib_core holds this mutex while it takes a device from its processes, to remove it or to move it. */
HELPER(bool, ib_device_is_unregistering, struct ib_device *device)
{
	return mutex_is_locked(&device->unregistration_lock);
}

HELPER(enum ib_port_state, ib_get_curr_port_state, struct net_device *ndev)
{
	return ib_get_curr_port_state(ndev);
}

HELPER(struct ib_umem *, ib_umem_get_va, struct ib_device *device, unsigned long addr, size_t size,
       int access)
{
	return ib_umem_get_va(device, addr, size, access);
}

HELPER(struct ib_ucontext *, ib_udata_context, struct ib_udata *udata)
{
	struct uverbs_attr_bundle *attrs = rdma_udata_to_uverbs_attr_bundle(udata);
	/* The bundle knows the context only if the command names an object. */
	struct ib_ucontext *context = attrs->context ?: ib_uverbs_get_ucontext(attrs);

	return IS_ERR(context) ? NULL : context;
}

HELPER(struct ib_udata *, uverbs_driver_udata, struct uverbs_attr_bundle *attrs)
{
	return attrs ? &attrs->driver_udata : NULL;
}

HELPER(int, ib_is_udata_in_empty, struct ib_udata *udata)
{
	return ib_is_udata_in_empty(udata);
}

HELPER(int, ib_respond_empty_udata, struct ib_udata *udata)
{
	return ib_respond_empty_udata(udata);
}

HELPER(int, ib_no_udata_io, struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

/* Whether the command has an attribute of ib_core's namespace with an id above @last_id. */
HELPER(bool, uverbs_has_attr_above, struct ib_udata *udata, u16 last_id)
{
	const struct uverbs_attr_bundle *attrs = rdma_udata_to_uverbs_attr_bundle(udata);

	for (u32 id = last_id + 1; uapi_key_attr(id) != UVERBS_API_KEY_ERR; id++)
		if (uverbs_attr_is_valid(attrs, id))
			return true;
	return false;
}

HELPER(u16, rdma_get_udp_sport, u32 flow_label, u32 local_qpn, u32 remote_qpn)
{
	return rdma_get_udp_sport(flow_label, local_qpn, remote_qpn);
}

HELPER(struct net_device *, ib_gid_attr_ndev, const struct ib_gid_attr *attr)
{
	/* The GID table's lock is held, which is not ours to name. */
	return rcu_dereference_protected(attr->ndev, true);
}

HELPER(struct nlattr *, nla_nest_start_driver, struct sk_buff *message)
{
	return nla_nest_start_noflag(message, RDMA_NLDEV_ATTR_DRIVER);
}

HELPER(void, nla_nest_end, struct sk_buff *message, struct nlattr *start)
{
	nla_nest_end(message, start);
}

/* A driver's own ioctl methods. C declares these with macros, so they are built here. */

struct rdma_rs_method {
	struct uverbs_object_def object;
	struct uverbs_method_def method;
	const struct uverbs_method_def *methods[1];
	struct uverbs_attr_def attr[8];
	const struct uverbs_attr_def *attrs[8];
};

static int destroy_handle(struct ib_uobject *uobject, enum rdma_remove_reason why,
			  struct uverbs_attr_bundle *attrs)
{
	return 0;
}

static const struct uverbs_obj_type *const handle_type = &UVERBS_TYPE_ALLOC_IDR(destroy_handle);

HELPER(void, uverbs_define_method, struct uapi_definition *def, struct rdma_rs_method *m,
       u16 object, u16 id, int (*handler)(struct uverbs_attr_bundle *))
{
	m->method = (struct uverbs_method_def){ .id = id, .attrs = &m->attrs, .handler = handler };
	m->methods[0] = &m->method;
	m->object = (struct uverbs_object_def){
		.id = object, .num_methods = 1, .methods = &m->methods
	};
	def->kind = UAPI_DEF_CHAIN_OBJ_TREE;
	def->object_start.object_id = object;
	def->chain_obj_tree = &m->object;
}

/* @first and @second are the sizes of data, or the type of an object and the access to it. */
HELPER(bool, uverbs_define_attr, struct rdma_rs_method *m, u16 id, enum uverbs_attr_type type,
       u16 first, u16 second)
{
	struct uverbs_attr_def *def = m->attr + m->method.num_attrs;

	if (m->method.num_attrs == ARRAY_SIZE(m->attr))
		return false;
	*def = (struct uverbs_attr_def){ .id = id, .attr = { .type = type, UA_MANDATORY } };
	if (type == UVERBS_ATTR_TYPE_IDR) {
		def->attr.u.obj.obj_type = first;
		def->attr.u.obj.access = second;
		if (second == UVERBS_ACCESS_NEW)
			m->object.type_attrs = handle_type;
	} else {
		def->attr.u.ptr.len = first;
		def->attr.u.ptr.min_len = second;
	}
	m->attrs[m->method.num_attrs++] = def;
	return true;
}

HELPER(struct ib_ucontext *, ib_uverbs_get_ucontext, struct uverbs_attr_bundle *attrs)
{
	return ib_uverbs_get_ucontext(attrs);
}

HELPER(void *, uverbs_attr_get_obj, struct uverbs_attr_bundle *attrs, u16 id)
{
	return uverbs_attr_get_obj(attrs, id);
}
