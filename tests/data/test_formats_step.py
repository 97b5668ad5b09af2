"""STEP tessellation, on a disc with a diameter of 100 mm."""

import numpy as np
import pytest

from mvpipe.data import load_mesh

pytest.importorskip("cascadio")

DISC = """ISO-10303-21;
HEADER;FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;
DATA;
#1=CARTESIAN_POINT('',(0.,0.,0.));#2=DIRECTION('',(0.,0.,1.));#3=DIRECTION('',(1.,0.,0.));
#4=AXIS2_PLACEMENT_3D('',#1,#2,#3);#5=CIRCLE('',#4,50.);#6=CARTESIAN_POINT('',(50.,0.,0.));
#7=VERTEX_POINT('',#6);#8=EDGE_CURVE('',#7,#7,#5,.T.);#9=ORIENTED_EDGE('',*,*,#8,.T.);
#10=EDGE_LOOP('',(#9));#11=FACE_BOUND('',#10,.T.);#12=PLANE('',#4);
#13=ADVANCED_FACE('',(#11),#12,.T.);#14=OPEN_SHELL('',(#13));
#15=SHELL_BASED_SURFACE_MODEL('',(#14));
#16=(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.));
#17=(NAMED_UNIT(*)PLANE_ANGLE_UNIT()SI_UNIT($,.RADIAN.));
#18=(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT((#16,#17))
REPRESENTATION_CONTEXT('',''));
#19=MANIFOLD_SURFACE_SHAPE_REPRESENTATION('',(#15),#18);#20=APPLICATION_CONTEXT('');
#21=PRODUCT_CONTEXT('',#20,'');#22=PRODUCT('a','a','',(#21));
#23=PRODUCT_DEFINITION_FORMATION('','',#22);#24=PRODUCT_DEFINITION_CONTEXT('',#20,'design');
#25=PRODUCT_DEFINITION('','',#23,#24);#26=PRODUCT_DEFINITION_SHAPE('','',#25);
#27=SHAPE_DEFINITION_REPRESENTATION(#26,#19);
ENDSEC;
END-ISO-10303-21;
"""
# Its knots do not increase, so OpenCASCADE cannot build the surface.
INVALID_FACE = """#31=B_SPLINE_SURFACE_WITH_KNOTS('',1,1,((#1,#6),(#1,#6)),.UNSPECIFIED.,
.F.,.F.,.F.,(2,2),(2,2),(0.,0.),(0.,1.),.UNSPECIFIED.);#30=ADVANCED_FACE('',(#11),#31,.T.);"""


def test_extents_equal_the_diameter(tmp_path):
    (tmp_path / "a.step").write_text(DISC)
    mesh = load_mesh(tmp_path / "a.step")
    np.testing.assert_allclose(np.ptp(mesh.vertices, axis=0), [100, 100, 0], atol=1e-4)
    assert (len(mesh.vertices), mesh.repairs) == (64, ())


def test_lost_face_is_reported(tmp_path):
    (tmp_path / "a.step").write_text(DISC.replace("(#13));", f"(#13,#30));{INVALID_FACE}"))
    (repair,) = load_mesh(tmp_path / "a.step").repairs
    assert "1 of 2 STEP faces" in repair
