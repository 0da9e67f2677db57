# The fields are those of lit_tasks.gait.Protocol.
casia_b:
  conditions:
    nm: {probes: [nm-05, nm-06], gallery: &casia ["nm-0[1-4]"]}
    bg: {probes: [bg-01, bg-02], gallery: *casia}
    cl: {probes: [cl-01, cl-02], gallery: *casia}

casia_b_cross_view_gallery:
  gallery: one
  mean_over_views: true
  skip_own_view: true
  conditions:
    nm: {probes: [nm-01], gallery: &second [nm-02, bg-02, cl-02]}
    bg: {probes: [bg-01], gallery: *second}
    cl: {probes: [cl-01], gallery: *second}

oumvlp:
  conditions: &oumvlp
    nm: {probes: ["00"], gallery: ["01"]}

oumvlp_cross_view_gallery:
  gallery: one
  mean_over_views: true
  skip_own_view: true
  conditions: *oumvlp

gait3d:
  gallery: one
  ranks: [1, 5, 10]
  skip_mateless: true
  conditions:
    all: {probes: partition, gallery: rest}

# GREW's test probes have no labels, so its two gallery types stand in.
grew:
  gallery: one
  ranks: [1, 5, 10, 20]
  conditions:
    all: {probes: ["02"], gallery: ["01"]}

grew_submission:
  gallery: submission
  ranks: [20]
  conditions:
    all: {probes: ["03"], gallery: ["01", "02"]}

ccpg:
  view_until: _
  conditions: &ccpg
    cl: {probes: [U0_D0, U0_D0_BG], gallery: [U1_D1, U2_D2, U3_D3]}
    up: {probes: [U3_D3], gallery: [U0_D3]}
    dn: {probes: [U1_D0], gallery: [U1_D1]}
    bg: {probes: [U0_D0_BG], gallery: [U0_D0]}

ccpg_pooled:
  gallery: one
  view_until: _
  skip_own_view: true
  skip_mateless: true
  conditions: *ccpg

sustech1k:
  headline: overall
  conditions:
    normal: {probes: ["*01-nm*"], gallery: &sustech ["*00-nm*"]}
    bag: {probes: ["*bg*"], gallery: *sustech}
    clothing: {probes: ["*cl*"], gallery: *sustech}
    carrying: {probes: ["*cr*"], gallery: *sustech}
    umbrella: {probes: ["*ub*"], gallery: *sustech}
    uniform: {probes: ["*uf*"], gallery: *sustech}
    occlusion: {probes: ["*oc*"], gallery: *sustech}
    night: {probes: ["*nt*"], gallery: *sustech}
    overall: {probes: ["*0[1-4]*"], gallery: *sustech}
