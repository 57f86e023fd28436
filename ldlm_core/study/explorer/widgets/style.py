"""The explorer's style sheet: JupyterLab's theme, with the colours of our figures."""

from ldlm_core.study.figures import BLUE, ORANGE

STYLE = (
    f".ldlm-explorer {{ --blue: {BLUE}; --orange: {ORANGE}; }}"
    + """
.ldlm-explorer {
  --ink: var(--jp-ui-font-color0, #111);
  --faint: var(--jp-ui-font-color2, #666);
  --rule: var(--jp-border-color2, #e0e0e0);
  --paper: var(--jp-layout-color1, #fff);
  --wash: color-mix(in srgb, var(--ink) 4%, var(--paper));
  --accent: color-mix(in srgb, var(--blue) 80%, var(--ink));
  --jp-widgets-inline-label-width: 80px;
  color: var(--ink);
}
.ldlm-explorer > .widget-html { display: none; }
.ldlm-explorer .widget-html-content { line-height: 1.45; min-width: 0; }
.ldlm-explorer .widget-label { text-align: left; }

.ldlm-tab { flex-wrap: wrap; gap: 12px; align-items: flex-start; }
.ldlm-sidebar { flex: 1 1 230px; max-width: 300px; min-width: 0; gap: 10px; }
.ldlm-main { flex: 3 1 220px; min-width: 0; }
.ldlm-section { background: var(--wash); border-radius: 6px; padding: 8px 10px; }
.ldlm-section .widget-inline-hbox, .ldlm-prompt .widget-inline-hbox { width: auto; margin: 2px; }
.ldlm-explorer .widget-readout { min-width: 52px; max-width: 64px; font-size: 12px; }
.ldlm-explorer .slider-container { min-width: 0; }
.ldlm-heading {
  color: var(--faint); font-size: 11px; font-weight: 600; letter-spacing: 0.06em;
  text-transform: uppercase;
}
.ldlm-idle { filter: grayscale(1); opacity: 0.6; }
.ldlm-ends { display: flex; justify-content: space-between; gap: 8px; margin: -8px 52px 0 86px; }
.ldlm-prompt { gap: 4px; margin-bottom: 4px; }
.ldlm-prompt .widget-toggle-button { width: auto; padding: 0 16px; border-radius: 14px; }
.ldlm-prompt .widget-toggle-button.mod-active {
  background: var(--blue); color: #fff; box-shadow: none;
}
.ldlm-prompt .ldlm-strength { max-width: 380px; }

.ldlm-toolbar { align-items: center; gap: 0 14px; min-height: 34px; flex-wrap: wrap; }
.ldlm-status { flex: 1; }
.ldlm-pager { align-items: center; gap: 4px; }
.ldlm-pager .widget-button { width: 30px; padding: 0; font-size: 18px; border-radius: 4px; }
.ldlm-explorer .ldlm-toolbar a.ldlm-export {
  display: block; padding: 4px 10px; border: 1px solid var(--accent); border-radius: 4px;
  color: var(--accent); font-size: 12px;
}
.ldlm-legend { display: flex; flex-wrap: wrap; gap: 2px 12px; font-size: 12px; }
.ldlm-working { color: var(--accent); animation: ldlm-pulse 0.7s infinite alternate; }
.ldlm-busy .ldlm-body, .ldlm-busy .ldlm-player { opacity: 0.4; transition: opacity 0.2s 0.2s; }
.ldlm-busy .ldlm-export { visibility: hidden; }
@keyframes ldlm-pulse { from { opacity: 0.2; } }

.ldlm-table { max-height: 620px; overflow-y: auto; }
.ldlm-table table { width: 100%; table-layout: fixed; border-spacing: 0; }
.ldlm-table th, .ldlm-table td {
  padding: 8px 12px 8px 0; border-bottom: 1px solid var(--rule); text-align: left;
  vertical-align: top; font-weight: normal; overflow-wrap: anywhere;
}
.ldlm-table tr > :nth-child(2) { border-left: 1px solid var(--rule); padding-left: 12px; }
.ldlm-table th { position: sticky; top: 0; background: var(--paper); border-bottom-width: 2px; }
.ldlm-title { font-size: 14px; font-weight: 600; }
.ldlm-note { color: var(--faint); font-size: 12px; }
.ldlm-text { font-size: 14px; white-space: pre-wrap; }
.ldlm-text:empty::before { content: "(empty)"; color: var(--faint); font-style: italic; }
.ldlm-detail, .ldlm-label {
  display: inline-block; margin: 3px 10px 0 0; color: var(--faint); font-size: 11px;
}
.ldlm-label { padding: 0 7px; border: 1px solid var(--rule); border-radius: 9px; color: inherit; }
.ldlm-nearest {
  margin-top: 4px; padding-left: 8px; border-left: 2px solid var(--orange); color: var(--faint);
  font-size: 12px;
}
.ldlm-text mark { background: none; color: inherit; }
.ldlm-explorer .ldlm-pane .ldlm-memorised {
  background: color-mix(in srgb, var(--orange) 28%, transparent);
}
.ldlm-explorer .ldlm-pane :is(.ldlm-found, .ldlm-changed) {
  color: var(--accent); text-decoration: underline 2px; text-underline-offset: 3px;
}
.ldlm-player { background: var(--wash); border-radius: 6px; padding: 10px 14px; }
.ldlm-player .ldlm-step { flex: 1; }
.ldlm-frame .ldlm-text { height: 4.5em; overflow-y: auto; font-size: 19px; }
.ldlm-map { width: 100%; max-width: 480px; }
.ldlm-map circle { fill: var(--faint); opacity: 0.45; }
.ldlm-map polyline { fill: none; stroke: var(--accent); stroke-width: 1.5; pointer-events: none; }
.ldlm-map :is(.ldlm-first, .ldlm-last) { stroke: var(--orange); stroke-width: 2.5; opacity: 1; }
.ldlm-map .ldlm-first { fill: none; }
.ldlm-map .ldlm-last { fill: var(--orange); }
.ldlm-hint { padding: 18px 0; color: var(--faint); }
.ldlm-problem {
  padding: 10px 14px; border-left: 4px solid var(--jp-error-color1, #d32f2f);
  background: var(--wash); white-space: pre-wrap; overflow-wrap: anywhere;
}
"""
)
