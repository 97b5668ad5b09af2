#version 330 core
// pyrender substitutes the *_LOC names, and defines only those that the primitive has.

layout(location = 0) in vec3 position;
uniform mat4 V;
uniform mat4 P;
out vec3 point;  // in camera space, as is the normal

#ifdef NORMAL_LOC
layout(location = NORMAL_LOC) in vec3 corner_normal;
out vec3 normal;
#endif
#ifdef COLOR_0_LOC
layout(location = COLOR_0_LOC) in vec4 corner_colour;
centroid out vec3 colour;
#endif
#ifdef TEXCOORD_0_LOC
layout(location = TEXCOORD_0_LOC) in vec2 corner_uv;
out vec2 uv;
#endif

void main() {
    point = (V * vec4(position, 1.0)).xyz;
    gl_Position = P * vec4(point, 1.0);
#ifdef NORMAL_LOC
    normal = mat3(V) * corner_normal;
#endif
#ifdef COLOR_0_LOC
    colour = corner_colour.rgb;
    // A two-sided sheet is two coincident faces. Bias the depth of the back-facing one.
    if (dot(normal, point) > 0.0) gl_Position.z += 1e-4 * gl_Position.w;
#endif
#ifdef TEXCOORD_0_LOC
    uv = corner_uv;
#endif
}
