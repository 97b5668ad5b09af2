#version 330 core
// Two-sided Phong shading. The constants of lighting.py are substituted by name.

in vec3 point;
out vec4 pixel;

#ifdef NORMAL_LOC
in vec3 normal;
#endif
#ifdef COLOR_0_LOC
centroid in vec3 colour;
#endif
#ifdef TEXCOORD_0_LOC
in vec2 uv;
struct Material { sampler2D base_color_texture; };
uniform Material material;
#endif

void main() {
#ifndef NORMAL_LOC
    vec3 normal = cross(dFdx(point), dFdy(point));
#endif
    vec3 albedo = vec3(1.0);
#ifdef COLOR_0_LOC
    albedo *= colour;
#endif
#ifdef TEXCOORD_0_LOC
    albedo *= texture(material.base_color_texture, uv).rgb;
#endif
    albedo += max(MIN_ALBEDO - max(albedo.r, max(albedo.g, albedo.b)), 0.0);
    float cosine = abs(normalize(normal).z);
    float highlight = pow(max(2.0 * cosine * cosine - 1.0, 0.0), float(SHININESS));
    float attenuation = min(MIN_DEPTH * gl_FragCoord.w, 1.0);
    pixel = vec4(attenuation * (albedo * (AMBIENT + DIFFUSE * cosine) + SPECULAR * highlight), 1.0);
}
